#include "server/ops/knn/radius/list_page.h"

#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// Each run adds up the totals of the blocks before its own, so there must not be too many.
constexpr int64_t kMaxGpuRuns = 32768;
constexpr int64_t kMaxCpuRuns = 64;
constexpr int64_t kShortestRun = 16;

int64_t RunsOf(int64_t queries, int64_t most) {
  return std::min(CeilDiv(queries, kShortestRun), most);
}

}  // namespace

absl::Status AccumulateCounts(CommandQueue& queue, const Buffer& counts, ListPage& page) {
  const int64_t runs = RunsOf(page.queries, HasGpuShape(queue.facts()) ? kMaxGpuRuns : kMaxCpuRuns);
  ASSIGN_OR_RETURN(const Buffer run_totals, queue.Allocate(runs * sizeof(int64_t)));
  ASSIGN_OR_RETURN(const Buffer block_totals,
                   queue.Upload(std::vector<int64_t>(CeilDiv<int64_t>(runs, RUNS_IN_BLOCK))));
  ASSIGN_OR_RETURN(const Buffer summary, queue.Upload(std::vector<ListSizes>(1)));
  const auto launch = [&](const char* kernel, const auto&... rest) {
    return queue.Launch(Program("knn/radius/offsets.cl"), kernel, ItemGrid(queue.facts(), runs),
                        counts, static_cast<uint32_t>(page.queries),
                        static_cast<uint32_t>(CeilDiv(page.queries, runs)), run_totals,
                        block_totals, rest...);
  };
  RETURN_IF_ERROR(launch("TotalRuns", summary));
  RETURN_IF_ERROR(launch("AccumulateRuns", static_cast<uint64_t>(page.first_entry), summary));
  ASSIGN_OR_RETURN(const std::vector<ListSizes> sizes, queue.Fetch<ListSizes>(summary, 1));
  page.length = static_cast<int64_t>(sizes[0].total);
  page.longest = sizes[0].longest;
  return absl::OkStatus();
}

size_t AccumulatingBytes(int64_t queries) {
  return 2 * RunsOf(queries, kMaxGpuRuns) * sizeof(int64_t) + sizeof(ListSizes);
}

std::vector<ListPage> CutPage(const ListPage& page, std::span<const int64_t> offsets,
                              int64_t most_entries) {
  std::vector<ListPage> parts;
  for (int64_t done = 0, count = 0; done < page.queries; done += count) {
    const auto ends = offsets.subspan(done + 1);
    count = std::ranges::upper_bound(ends, offsets[done] + most_entries) - ends.begin();
    parts.push_back({page.first_query + done, count, offsets[done],
                     offsets[done + count] - offsets[done], page.longest});
  }
  return parts;
}

}  // namespace clserve::knn
