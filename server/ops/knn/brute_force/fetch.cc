#include "server/ops/knn/brute_force/fetch.h"

#include "kernels/knn/shuffle.h"
#include "server/ops/knn/memory_budget.h"

namespace clserve::knn {
namespace {

// Fetching this many bytes takes about a tile's time, and a list of this many rows needs little
// host memory.
constexpr size_t kMaxFetchedBytes = 256 * kMiB;
constexpr int64_t kMaxFetchedRows = 1 << 19;

absl::StatusOr<std::vector<uint32_t>> FetchLengths(CommandQueue& queue, const Pass& pass,
                                                   const Round& round) {
  ASSIGN_OR_RETURN(const Buffer lengths, queue.Allocate(pass.count * sizeof(uint32_t)));
  RETURN_IF_ERROR(queue.Launch(Program("knn/brute_force/list_rows.cl"), "ListLengths",
                               ElementGrid(queue.facts(), pass.count), pass.progress,
                               static_cast<uint32_t>(pass.count),
                               static_cast<uint32_t>(round.capacity), lengths));
  return queue.Fetch<uint32_t>(lengths, pass.count);
}

// Fetches the candidates in the lists of consecutive queries, end to end. `starts` says where each
// query's candidates begin among them, and ends with their total.
absl::StatusOr<Rows> FetchListed(CommandQueue& queue, const StoredRows& points, const Pass& pass,
                                 const Round& round, int64_t skipped,
                                 std::vector<uint32_t> starts) {
  const size_t queries = starts.size() - 1;
  const uint32_t count = starts.back();
  // No kernel will read the rows, but it needs their type.
  if (count == 0) return Rows(points.space, 0, {}, HeldType(points.space, points.given()));
  ASSIGN_OR_RETURN(const Buffer uploaded, queue.Upload(std::move(starts)));
  ASSIGN_OR_RETURN(const Buffer packed, queue.Allocate(count * sizeof(uint32_t)));
  const Grid grid = {queries, HasGpuShape(queue.facts()) ? 64U : 1U};
  RETURN_IF_ERROR(queue.Launch(Program("knn/brute_force/list_rows.cl"), "ListRows", grid,
                               pass.progress, pass.lists, static_cast<uint32_t>(round.capacity),
                               static_cast<uint32_t>(points.count), static_cast<uint32_t>(skipped),
                               uploaded, packed));
  ASSIGN_OR_RETURN(const std::vector<uint32_t> rows, queue.Fetch<uint32_t>(packed, count));
  return points.Fetch(queue, rows);
}

}  // namespace

int64_t MostFetchedRows(const DeviceFacts& facts, const StoredRows& points) {
  const size_t bytes = std::min(ScratchBytes(facts) / 2, kMaxFetchedBytes);
  return std::clamp<int64_t>(bytes / points.FetchBytesPerRow(), 1, kMaxFetchedRows);
}

absl::Status FetchCandidates(CommandQueue& queue, const StoredRows& points, const Pass& pass,
                             const Round& round, MeasureFetched measure) {
  if (round.capacity == 0) {
    std::vector<uint32_t> rows(round.end);
    for (uint32_t i = 0; i < round.end; ++i) rows[i] = ShuffledRow(i, points.count);
    ASSIGN_OR_RETURN(const Rows sample, points.Fetch(queue, rows));
    return measure(0, pass.count, sample);
  }

  ASSIGN_OR_RETURN(const std::vector<uint32_t> lengths, FetchLengths(queue, pass, round));
  const int64_t most = MostFetchedRows(queue.facts(), points);
  for (int64_t query = 0; query < pass.count;) {
    const int64_t skipped = query;
    if (skipped > 0) RETURN_IF_ERROR(queue.EndTile());
    std::vector<uint32_t> starts = {0};
    for (; query < pass.count; ++query) {
      const int64_t listed = lengths[query];
      if (query > skipped && starts.back() + listed > most) break;
      starts.push_back(starts.back() + listed);
    }
    ASSIGN_OR_RETURN(const Rows rows,
                     FetchListed(queue, points, pass, round, skipped, std::move(starts)));
    RETURN_IF_ERROR(measure(skipped, query - skipped, rows));
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
