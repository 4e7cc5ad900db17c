#include "server/ops/knn/radius/find_pairs.h"

#include "server/base/clock.h"
#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/tree/cost.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {
namespace {

constexpr size_t kMaxListBytes = 256 * kMiB;
// The work-groups of a scan that keep one compute unit busy.
constexpr int64_t kCpuGroupsPerUnit = 8;
constexpr int64_t kGpuScanGroupsPerUnit = 32;

// Cuts work into tiles. The work of a query depends on its radius and on the data, so nothing
// predicts it well. Tiles start small enough for the worst case, and grow while they turn out
// short.
class TileSizer {
 public:
  // A tile has at least `least` units of work, of which each takes at most `worst_seconds`.
  TileSizer(CommandQueue& queue, double worst_seconds, int64_t least)
      : queue_(queue),
        least_(least),
        size_(std::max<int64_t>(std::min(kTileSeconds / worst_seconds, 1e15), least)) {}

  // How many of `wanted` units the next launch may take. It waits for the device only if the tile
  // is used up, so many short launches can share one wait.
  absl::StatusOr<int64_t> Take(int64_t wanted) {
    if (taken_ == size_) RETURN_IF_ERROR(EndTile());
    const int64_t granted = std::min(wanted, size_ - taken_);
    taken_ += granted;
    return granted;
  }

 private:
  absl::Status EndTile() {
    RETURN_IF_ERROR(queue_.Finish());
    const double seconds = SecondsSince(start_);
    if (seconds < kTileSeconds / 2) size_ *= 2;
    if (seconds > 2 * kTileSeconds) size_ = std::max(size_ / 2, least_);
    RETURN_IF_ERROR(queue_.EndTile());
    taken_ = 0;
    start_ = Clock::now();
    return absl::OkStatus();
  }

  CommandQueue& queue_;
  const int64_t least_;
  int64_t size_;
  int64_t taken_ = 0;
  Clock::time_point start_ = Clock::now();
};

// Finds the pairs by walking a tree.
absl::Status WalkWithin(CommandQueue& queue, const Source& source, const Tree& tree,
                        const SearchTask& task, const Sink& sink) {
  const DeviceFacts& facts = queue.facts();
  const int64_t m = task.queries.count;
  ASSIGN_OR_RETURN(const Buffer order, OrderByLeaf(queue, tree, task));
  Program program = task.ReadingQueries(tree.space.MakeProgram("knn/radius/walk.cl"));
  program.Define("MANY_CHAINS", tree.space.d > MAX_ONE_CHAIN ? 1 : 0);
  const double worst = VisitSeconds(facts, tree.space, m) / static_cast<double>(m) * tree.shape.n;
  TileSizer tiles(queue, worst, facts.compute_units * (facts.is_cpu ? 1 : 32));
  for (int64_t first = 0, count = 0; first < m; first += count) {
    ASSIGN_OR_RETURN(count, tiles.Take(m - first));
    const Grid grid = GridOfQueries(facts, count);
    RETURN_IF_ERROR(sink.Launch(queue, program, "WalkWithin", grid, source, tree.shape, tree.points,
                                tree.rows, tree.boxes, task.coordinates(), order,
                                static_cast<uint32_t>(first), static_cast<uint32_t>(count)));
  }
  return absl::OkStatus();
}

// How many queries go through the points together.
int64_t PassQueries(const DeviceFacts& facts, const Space& space, int64_t queries) {
  const auto fitting = static_cast<int64_t>(
      ScratchBytes(facts) / 2 /
      (space.row_bytes() + sizeof(Progress) + kScreenBlock * sizeof(uint32_t)));
  return std::clamp<int64_t>(std::min<int64_t>(fitting, facts.is_cpu ? 768 : 4096), 1, queries);
}

// A sweep takes no more positions than a list has room for, so that none can overflow.
int64_t LongestSweep(const DeviceFacts& facts, int64_t points, int64_t pass) {
  const auto room = static_cast<int64_t>(std::min(ScratchBytes(facts) / 2, kMaxListBytes) /
                                         sizeof(uint32_t) / pass);
  return std::clamp(room / kScreenBlock, int64_t{1}, CeilDiv(points, kScreenBlock)) * kScreenBlock;
}

// Finds the pairs by brute force: through `screen`, or by measuring every point if that is null.
absl::Status MeasureWithin(CommandQueue& queue, const Source& source, const Rows& rows,
                           const Screen* screen, const SearchTask& task, const Sink& sink) {
  const DeviceFacts& facts = queue.facts();
  const Program program = task.ReadingQueries(rows.MakeProgram("knn/radius/measure.cl"));
  const int64_t pass_size = PassQueries(facts, rows.space, task.queries.count);
  const int64_t longest = LongestSweep(facts, rows.count, pass_size);
  Pass pass;
  if (screen != nullptr) {
    ASSIGN_OR_RETURN(pass, screen->AllocatePass(queue, pass_size, longest));
  }
  const BruteForceCosts costs = BruteForceCostsOf(facts, rows.space);
  const double worst =
      static_cast<double>(pass_size * kScreenBlock) *
      (costs.candidate + costs.cached_byte * static_cast<double>(rows.row_bytes()));
  TileSizer tiles(queue, worst, 1);
  const int64_t busy_groups =
      facts.compute_units * (HasGpuShape(facts) ? kGpuScanGroupsPerUnit : kCpuGroupsPerUnit);
  const size_t group_size = HasGpuShape(facts) ? kMeasuringGroup : 1;

  for (; pass.first < task.queries.count; pass.first += pass_size) {
    pass.count = std::min(pass_size, task.queries.count - pass.first);
    const auto first_query = static_cast<uint32_t>(pass.first);
    const auto queries = static_cast<uint32_t>(pass.count);
    if (screen != nullptr) RETURN_IF_ERROR(screen->EncodeQueries(queue, task, pass));
    for (int64_t begin = 0, length = 0; begin < rows.count; begin += length) {
      length = std::min(longest, rows.count - begin);
      ASSIGN_OR_RETURN(const int64_t blocks, tiles.Take(CeilDiv(length, kScreenBlock)));
      length = std::min(length, blocks * kScreenBlock);
      int64_t parts = CeilDiv(busy_groups, pass.count);
      if (screen != nullptr) {
        RETURN_IF_ERROR(sink.Launch(queue, program, "OpenLists", ElementGrid(facts, queries),
                                    source, screen->tolerance(), pass.progress, first_query,
                                    queries));
        RETURN_IF_ERROR(screen->Sweep(queue, pass, begin, begin + length, length));
      } else if (!HasGpuShape(facts)) {
        parts = std::max<int64_t>(parts, length * rows.row_bytes() / kCpuPartBytes);
      }
      parts = std::min(parts, blocks);
      RETURN_IF_ERROR(sink.Launch(
          queue, program, "MeasureWithin", {static_cast<size_t>(pass.count * parts), group_size},
          source, task.coordinates(), rows.values, static_cast<uint32_t>(rows.count),
          static_cast<uint32_t>(rows.space.d), first_query, queries, pass.progress, pass.lists,
          static_cast<uint32_t>(begin), static_cast<uint32_t>(length),
          static_cast<uint32_t>(parts)));
    }
  }
  return absl::OkStatus();
}

// Streams points whose rows are not on the device, and finds the pairs in each piece.
absl::Status FindPairsInPieces(CommandQueue& queue, const Source& source, const SearchTask& task,
                               const Sink& sink) {
  return source.points.ForEachPiece(queue, [&](int64_t first, const Rows& rows) {
    const Points points(rows);
    const std::unique_ptr<Searcher> searcher = MakeBruteForce({});
    Source piece{points, nullptr, {source.numbering.first_row + first}, *searcher};
    std::optional<Eligible> eligible;
    if (source.eligible != nullptr) {
      ASSIGN_OR_RETURN(eligible, source.eligible->Piece(queue, first, rows.count));
      piece.eligible = &*eligible;
    }
    return FindPairs(queue, piece, task, {task.queries.count}, sink).status();
  });
}

}  // namespace

absl::StatusOr<Algorithm> FindPairs(CommandQueue& queue, const Source& source,
                                    const SearchTask& task, const Demand& demand, Sink sink) {
  ASSIGN_OR_RETURN(const Searcher::TreeOrScreen built,
                   source.searcher.TreeOrScreenFor(queue, source.points, demand.queries));
  if (built.tree != nullptr) {
    sink.log = {};
    RETURN_IF_ERROR(WalkWithin(queue, source, *built.tree, task, sink));
    return Algorithm::kKdTree;
  }
  RETURN_IF_ERROR(
      source.points.on_device()
          ? MeasureWithin(queue, source, *source.points.on_device(), built.screen.get(), task, sink)
          : FindPairsInPieces(queue, source, task, sink));
  return Algorithm::kBruteForce;
}

}  // namespace clserve::knn
