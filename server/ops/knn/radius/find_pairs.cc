#include "server/ops/knn/radius/find_pairs.h"

#include "server/base/clock.h"
#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"
#include "server/ops/knn/brute_force/sift.h"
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
// A GPU gives a long list several work-groups, each with at least this many candidates.
constexpr int64_t kLeastGpuShare = 256;
constexpr int64_t kMaxGpuShares = 16;
// A sweep is at most this many times as long as the one that predicts it.
constexpr double kMaxSweepGrowth = 128;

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

// Finds the pairs of `some` queries by walking a tree with whole blocks of points at once.
absl::Status WalkWithin(CommandQueue& queue, const Source& source, const Tree& tree,
                        const SearchTask& task, const Sink& sink, const GivenUp& some) {
  const DeviceFacts& facts = queue.facts();
  const int64_t m = some.count;
  if (m == 0) return absl::OkStatus();
  Program program = task.ReadingQueries(tree.space.MakeProgram("knn/radius/walk.cl"));
  program.Define("MANY_CHAINS", tree.space.d > MAX_ONE_CHAIN ? 1 : 0);
  const double worst = VisitSeconds(facts, tree.space, m) / static_cast<double>(m) * tree.shape.n;
  TileSizer tiles(queue, worst, facts.compute_units * (facts.is_cpu ? 1 : 32));
  for (int64_t first = 0, count = 0; first < m; first += count) {
    ASSIGN_OR_RETURN(count, tiles.Take(m - first));
    const Grid grid = GridOfQueries(facts, count);
    RETURN_IF_ERROR(sink.Launch(queue, program, "WalkWithin", grid, source, tree.shape, tree.points,
                                tree.rows, tree.boxes, task.coordinates(), some.which,
                                static_cast<uint32_t>(first), static_cast<uint32_t>(count)));
  }
  return absl::OkStatus();
}

// How many queries go through the points together.
int64_t PassQueries(const DeviceFacts& facts, const Space& space, int64_t queries) {
  const auto fitting = static_cast<int64_t>(
      ScratchBytes(facts) / 2 /
      (space.row_bytes() + sizeof(Progress) + kScreenBlock * sizeof(uint32_t)));
  const int64_t most = std::clamp<int64_t>(fitting, 1, facts.is_cpu ? 768 : 4096);
  return CeilDiv(queries, CeilDiv(queries, most));
}

// The work-groups that keep the device busy with measuring.
int64_t BusyGroups(const DeviceFacts& facts) {
  return facts.compute_units * (HasGpuShape(facts) ? kGpuScanGroupsPerUnit : kCpuGroupsPerUnit);
}

// Finds the pairs by brute force, a pass of queries at a time.
class Measurer {
 public:
  Measurer(CommandQueue& queue, const Source& source, const Rows& rows, const SearchTask& task,
           const Sink& sink)
      : queue_(queue),
        source_(source),
        rows_(rows),
        task_(task),
        sink_(sink),
        program_(task.ReadingQueries(rows.MakeProgram("knn/radius/measure.cl"))),
        pass_size_(PassQueries(queue.facts(), rows.space, task.queries.count)) {}

  // Measures every point.
  absl::Status Scan() {
    const DeviceFacts& facts = queue_.facts();
    TileSizer tiles(queue_, static_cast<double>(pass_size_ * kScreenBlock) * CandidateSeconds(), 1);
    while (NextPass()) {
      for (int64_t begin = 0, length = 0; begin < rows_.count; begin += length) {
        ASSIGN_OR_RETURN(const int64_t blocks,
                         tiles.Take(CeilDiv(rows_.count - begin, kScreenBlock)));
        length = std::min(rows_.count - begin, blocks * kScreenBlock);
        const int64_t cached_parts =
            HasGpuShape(facts) ? 1 : length * rows_.row_bytes() / kCpuPartBytes;
        RETURN_IF_ERROR(Measure(begin, length, length, cached_parts));
      }
    }
    return absl::OkStatus();
  }

  // Measures the points that pass `screen`, or that sifting leaves if it is null. The first sweep
  // is short enough for all of them to pass. The points are shuffled, so each sweep predicts how
  // long the next may be.
  absl::Status Sweep(const Screen* screen) {
    const int64_t capacity = ListCapacity();
    ASSIGN_OR_RETURN(pass_, screen != nullptr ? screen->AllocatePass(queue_, pass_size_, capacity)
                                              : AllocateLists(queue_, pass_size_, capacity));
    const double tile_candidates = kTileSeconds / CandidateSeconds();
    double stride = std::min<double>(capacity, tile_candidates / static_cast<double>(pass_size_));
    while (NextPass()) {
      if (screen != nullptr) RETURN_IF_ERROR(screen->EncodeQueries(queue_, task_, pass_));
      for (int64_t begin = 0; begin < rows_.count;) {
        const int64_t blocks = std::max<int64_t>(static_cast<int64_t>(stride) / kScreenBlock, 1);
        const int64_t length = std::min(blocks * kScreenBlock, rows_.count - begin);
        const Clock::time_point start = Clock::now();
        ASSIGN_OR_RETURN(const ListSizes sizes, List(screen, begin, length, capacity));
        // How many such sweeps would fill half of a list, or a tile with measuring or sweeping.
        const double by_list = 0.5 * static_cast<double>(capacity) / (sizes.longest + 1);
        const double by_measuring = tile_candidates / static_cast<double>(sizes.total + 1);
        const double by_time = kTileSeconds / SecondsSince(start);
        stride = static_cast<double>(length) *
                 std::min({by_list, by_measuring, std::max(by_time, 0.5), kMaxSweepGrowth});
        RETURN_IF_ERROR(queue_.EndTile());
        // If these queries are much harder than the last, the sweep is done again in shorter ones.
        if (sizes.longest > capacity || (by_measuring < 0.25 && length > kScreenBlock)) continue;
        const int64_t long_list_parts =
            HasGpuShape(queue_.facts()) ? std::min(sizes.longest / kLeastGpuShare, kMaxGpuShares)
                                        : 1;
        RETURN_IF_ERROR(Measure(0, capacity, sizes.longest, long_list_parts));
        begin += length;
      }
    }
    return absl::OkStatus();
  }

 private:
  bool NextPass() {
    pass_.first += pass_.count;
    pass_.count = std::min(pass_size_, task_.queries.count - pass_.first);
    return pass_.count > 0;
  }

  double CandidateSeconds() const {
    const BruteForceCosts costs = BruteForceCostsOf(queue_.facts(), rows_.space);
    return costs.candidate + costs.cached_byte * static_cast<double>(rows_.row_bytes());
  }

  int64_t ListCapacity() const {
    const auto room = static_cast<int64_t>(
        std::min(ScratchBytes(queue_.facts()) / 2, kMaxListBytes) / sizeof(uint32_t) / pass_size_);
    return std::clamp(room / kScreenBlock, int64_t{1}, CeilDiv(rows_.count, kScreenBlock)) *
           kScreenBlock;
  }

  // Lists which of `length` positions from `begin` on pass the screen. Waits for the queue.
  absl::StatusOr<ListSizes> List(const Screen* screen, int64_t begin, int64_t length,
                                 int64_t capacity) {
    const auto queries = static_cast<uint32_t>(pass_.count);
    const Grid grid = ElementGrid(queue_.facts(), queries);
    ASSIGN_OR_RETURN(const Buffer summary, queue_.Upload(std::vector<ListSizes>(1)));
    RETURN_IF_ERROR(sink_.Launch(queue_, program_, "OpenLists", grid, source_,
                                 screen != nullptr ? screen->tolerance() : Tolerance{},
                                 pass_.progress, static_cast<uint32_t>(pass_.first), queries));
    const int64_t end = begin + length;
    RETURN_IF_ERROR(screen != nullptr ? screen->Sweep(queue_, pass_, begin, end, capacity)
                                      : Sift(queue_, rows_, task_, pass_, begin, end, capacity));
    RETURN_IF_ERROR(queue_.Launch(program_, "SizeLists", grid, pass_.progress, queries, summary));
    ASSIGN_OR_RETURN(const std::vector<ListSizes> sizes, queue_.Fetch<ListSizes>(summary, 1));
    return sizes[0];
  }

  // Measures each query's candidates, of which it has at most `most`, in about `least_parts` or
  // more. `first_row` and `length` are as in the kernel.
  absl::Status Measure(int64_t first_row, int64_t length, int64_t most, int64_t least_parts) {
    if (most == 0) return absl::OkStatus();
    const DeviceFacts& facts = queue_.facts();
    const int64_t parts = std::max(CeilDiv(BusyGroups(facts), pass_.count), least_parts);
    const int64_t share = RoundUp(CeilDiv(most, parts), kScreenBlock);
    const Grid grid{static_cast<size_t>(pass_.count * CeilDiv(most, share)),
                    HasGpuShape(facts) ? size_t{kMeasuringGroup} : 1};
    return sink_.Launch(queue_, program_, "MeasureWithin", grid, source_, task_.coordinates(),
                        rows_.values, static_cast<uint32_t>(rows_.count),
                        static_cast<uint32_t>(rows_.space.d), static_cast<uint32_t>(pass_.first),
                        static_cast<uint32_t>(pass_.count), pass_.progress, pass_.lists,
                        static_cast<uint32_t>(first_row), static_cast<uint32_t>(length),
                        static_cast<uint32_t>(share));
  }

  CommandQueue& queue_;
  const Source& source_;
  const Rows& rows_;
  const SearchTask& task_;
  const Sink& sink_;
  const Program program_;
  const int64_t pass_size_;
  Pass pass_;
};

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
    return FindPairs(queue, piece, task, {task.queries.count}, sink, nullptr).status();
  });
}

// Whether sifting beats a scan. It is taken to do so where it would in a search for one neighbour.
bool SiftingPays(const DeviceFacts& facts, const Rows& rows, const SearchTask& task) {
  return PlanSearch(facts, {rows.space, rows.count, task.queries.count, 1}, {}).sifts;
}

}  // namespace

absl::StatusOr<Algorithm> FindPairs(CommandQueue& queue, const Source& source,
                                    const SearchTask& task, const Demand& demand, Sink sink,
                                    WalkNotes* notes) {
  ASSIGN_OR_RETURN(const Searcher::TreeOrScreen built,
                   source.searcher.TreeOrScreenFor(queue, source.points, demand.queries));
  if (built.tree != nullptr) {
    sink.log = {};
    ASSIGN_OR_RETURN(const GivenUp rest, WalkSolo(queue, source, built.tree, task, sink, notes));
    RETURN_IF_ERROR(WalkWithin(queue, source, *built.tree, task, sink, rest));
    return Algorithm::kKdTree;
  }
  if (const std::optional<Rows>& rows = source.points.on_device()) {
    Measurer measurer(queue, source, *rows, task, sink);
    const bool sweeps = built.screen != nullptr || SiftingPays(queue.facts(), *rows, task);
    RETURN_IF_ERROR(sweeps ? measurer.Sweep(built.screen.get()) : measurer.Scan());
  } else {
    RETURN_IF_ERROR(FindPairsInPieces(queue, source, task, sink));
  }
  return Algorithm::kBruteForce;
}

}  // namespace clserve::knn
