#include "server/ops/knn/tree/walk.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "common/arithmetic.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/prepare.h"
#include "server/ops/knn/tree/cost.h"

namespace clserve::knn {
namespace {

// The thresholds in this file were measured on an H100 and on an EPYC.
// Fewer queries than this are neither sorted nor walked solo.
constexpr int64_t kManyOnGpu = 32768;
constexpr int64_t kManyOnCpu = 512;
// A CPU keeps fewer bytes of points than this in its cache, in whatever order the queries come.
constexpr size_t kCachedBytes = 3 * kMiB;
constexpr int64_t kMaxSoloDims = 4;
// The most neighbours that a solo walk keeps in registers.
constexpr int64_t kMaxSoloFloats = 64;
constexpr int64_t kMaxSoloDoubles = 16;
// With more than this many, a warp takes so long that it needs four times the queries to pay.
constexpr int64_t kMaxQuickSoloK = 32;
// The values of KEPT in solo_best.cl.
constexpr int64_t kSoloKept[] = {1, 2, 4, 6, 8, 10, 12, 16, 24, 32, 48, 64};
// A team keeps a query of up to this many dimensions in registers.
constexpr int64_t kMaxTeamDims = 16;
// The local memory that a team's list leaves for the rest of the kernel.
constexpr size_t kSpareLocalBytes = 2048;
// Up to this k a team's list, with its slack, has at most two entries for each lane.
constexpr int64_t kMaxShortListK = 25;
// Queries differ in cost, so a CPU takes them in more runs than it has cores.
constexpr size_t kRunsPerCore = 16;
// PlaceBuffers takes 16 nodes at a time.
constexpr uint32_t kMinSortLevel = 4;

bool AreManyQueries(const DeviceFacts& facts, int64_t m) {
  return m >= (facts.is_cpu ? kManyOnCpu : kManyOnGpu);
}

// BATCH and PENDING in solo_scan.cl.
struct Batching {
  int64_t batch = 0;
  int64_t pending = 0;
};

// Larger batches save comparisons, but take registers and so leave room for fewer warps.
Batching BatchingFor(const Space& space, int64_t kept) {
  if (kept < (space.type == DataType::kFloat32 ? 24 : 16)) return {};
  return kept < 32 ? Batching{8, 16} : Batching{16, 24};
}

// The local memory of a work-group of a solo walk.
size_t SoloScratchBytes(const Space& space, size_t depth, size_t k, Batching batching) {
  const size_t waiting = batching.batch > 0 ? batching.pending + 1 : 0;
  const size_t walking = (depth + waiting) * space.real_bytes() + waiting * sizeof(uint32_t);
  return SOLO_GROUP * std::max(walking, (k | 1) * space.real_bytes());
}

// The entries of a wide walk's list. More mean fewer cuts but a looser threshold.
int64_t ListRoom(const DeviceFacts& facts, int64_t k) {
  return k + CeilDiv<int64_t>(k, k <= kMaxShortListK ? 4 : 2) + LanesOf(facts);
}

bool HasGlobalLists(const DeviceFacts& facts, const Space& space, int64_t k) {
  return ListBytes(facts, space, k) > facts.local_bytes - kSpareLocalBytes;
}

// The launches of one search. The fields are the kernels' parameters of the same names.
struct Walker {
  // Allocates the list of unfinished queries. If `sorts` and it pays, it also sets `order`, so that
  // queries that fall in one leaf are side by side. The sort gives each node of one level a
  // "buffer" of queries; see arrange.cl.
  absl::Status Start(bool sorts) {
    const DeviceFacts& facts = queue.facts();
    const uint32_t count = task.queries.count;
    if (tree.shortener) {
      ASSIGN_OR_RETURN(const Rows shortened, tree.shortener->Shorten(queue, task.queries));
      short_queries = shortened.values;
    }
    // At most one buffer for every other query, or on a GPU, where a warp takes 32, every eighth.
    const uint32_t buffers_wanted = count / (HasGpuShape(facts) ? 16 : 4);
    const uint32_t level = std::min<uint32_t>(tree.shape.depth, std::bit_width(buffers_wanted));
    const bool cached = !HasGpuShape(facts) && tree.points.size() < kCachedBytes;
    sorts = sorts && !cached && AreManyQueries(facts, count) && level >= kMinSortLevel;
    // No query gives up, so there is nothing to count.
    if (!sorts && budget == std::numeric_limits<int64_t>::max()) return absl::OkStatus();
    ASSIGN_OR_RETURN(unfinished, queue.Allocate(count * sizeof(uint32_t)));
    // The buffers' counters leave their first word unused, so the count of unfinished queries lives
    // there, and one command clears both.
    ASSIGN_OR_RETURN(unfinished_count, queue.Allocate(sizeof(uint32_t) << (sorts ? level + 1 : 0)));
    const Buffer& buffers = unfinished_count;
    RETURN_IF_ERROR(queue.Fill(buffers, 0));
    if (!sorts) return absl::OkStatus();

    ASSIGN_OR_RETURN(const Buffer tickets, queue.Allocate(2 * sizeof(uint32_t) * count));
    ASSIGN_OR_RETURN(order, queue.Allocate(sizeof(uint32_t) * count));
    const Program program = BuildingProgram(facts, tree.space);
    RETURN_IF_ERROR(queue.Launch(program, "FindHomes", ElementGrid(facts, count), tree.shape,
                                 tree.splits, short_queries ? short_queries : task.queries.values,
                                 buffers, tickets, count, level));
    RETURN_IF_ERROR(queue.Launch(program, "PlaceBuffers",
                                 ElementGrid(facts, 1 << (level - kMinSortLevel)), buffers, level));
    return queue.Launch(program, "FillBuffers", ElementGrid(facts, count), buffers, tickets, order,
                        count);
  }

  // `final_results` has null buffers if the walk fills the task's sums and rows.
  absl::Status LaunchSolo(uint32_t first, uint32_t count, const FinalResults& final_results) {
    Program program = tree.space.Reporting(tree.space.MakeProgram("knn/tree/solo_walk.cl"));
    const int64_t kept = *std::ranges::lower_bound(kSoloKept, task.k);
    const Batching batching = BatchingFor(tree.space, kept);
    program.Define("DIMS", tree.space.d)
        .Define("KEPT", kept)
        .Define("BATCH", batching.batch)
        .Define("PENDING", batching.pending)
        .Define("FAST_FLOAT64", HasFastFloat64(queue.facts()) ? 1 : 0);
    const size_t scratch = SoloScratchBytes(tree.space, tree.shape.depth, task.k, batching);
    return Launch(program, {.groups = CeilDiv<size_t>(count, SOLO_GROUP), .group_size = SOLO_GROUP},
                  first, count, LocalBytes{scratch}, final_results.ArgumentsFor(task),
                  final_results.numbering.origins, final_results.numbering.ids,
                  final_results.ranking.values, final_results.ranking.indices);
  }

  absl::Status LaunchWide(uint32_t first, uint32_t count, const Buffer& visit_counts = {}) {
    const DeviceFacts& facts = queue.facts();
    const Space& space = tree.space;
    const bool as_team = HasGpuShape(facts);
    const bool global_lists = HasGlobalLists(facts, space, task.k);
    const char* const file = "knn/tree/wide_walk.cl";
    Program program =
        tree.shortener ? full_rows->MakeProgram(file).Define("SHORTENED") : space.MakeProgram(file);
    program.Define("MANY_CHAINS", space.d > MAX_ONE_CHAIN ? 1 : 0)
        .Define("DIMS", (as_team && space.d <= kMaxTeamDims) || tree.shortener ? space.d : 0)
        .Define("GLOBAL_LIST", global_lists ? 1 : 0);
    if (as_team) program.Define("SHORT_LIST", task.k <= kMaxShortListK ? 1 : 0);
    const Grid grid = GridOfQueries(facts, count);
    const uint32_t room = ListRoom(facts, task.k);
    const size_t list_bytes = ListBytes(facts, space, task.k);
    const auto launch = [&](const auto& of_lists) {
      const bool shortened = tree.shortener.has_value();
      const uint32_t visits_per_row =
          shortened ? VisitsPerMeasuredRow(facts, *full_rows, space) : 0;
      return Launch(program, grid, first, count, visit_counts, room, of_lists,
                    static_cast<uint32_t>(task.queries.space.d), short_queries,
                    shortened ? full_rows->values : Buffer(),
                    static_cast<float>(shortened ? tree.shortener->error() : 0), visits_per_row);
    };
    if (!global_lists) return launch(LocalBytes{list_bytes});
    // The first tile is the largest.
    if (!lists) {
      ASSIGN_OR_RETURN(lists, queue.Allocate(grid.groups * list_bytes));
    }
    return launch(lists);
  }

  template <typename... Rest>
  absl::Status Launch(Program program, Grid grid, uint32_t first, uint32_t count,
                      const Rest&... rest) {
    const uint32_t most_visits = std::min<int64_t>(budget, std::numeric_limits<uint32_t>::max());
    if (task.eligible != nullptr) program.Define("HAS_BITMAP");
    return queue.Launch(task.ReadingQueries(std::move(program)), "WalkTree", grid, tree.shape,
                        tree.points, tree.rows, tree.boxes, tree.first_rows, task.coordinates(),
                        order, first, count, static_cast<uint32_t>(task.k), task.limit, task.limits,
                        task.sums, task.rows, most_visits, unfinished, unfinished_count,
                        task.eligible_bits(), rest...);
  }

  CommandQueue& queue;
  const Tree& tree;
  const SearchTask& task;
  std::optional<Rows> full_rows = {};
  int64_t budget = 0;
  Buffer order = {};
  Buffer short_queries = {};
  Buffer unfinished = {};
  Buffer unfinished_count = {};
  Buffer lists = {};
};

// No walk of full rows makes more visits than this.
int64_t MostVisits(const DeviceFacts& facts, const TreeShape& shape) {
  // A wide walk reads whole blocks, of which a leaf may start and end with two that it shares.
  const int64_t lanes = LanesOf(facts);
  const int64_t leaves = int64_t{1} << shape.depth;
  return leaves * (shape.leaf_size + 2 * lanes + 4) + 2 * lanes;
}

}  // namespace

absl::StatusOr<GivenUp> QueuedWalk::Wait(CommandQueue& queue) const {
  if (!unfinished) return GivenUp{};
  ASSIGN_OR_RETURN(const auto counts, queue.Fetch<uint32_t>(unfinished_count, 1));
  return GivenUp{unfinished, counts[0]};
}

absl::StatusOr<QueuedWalk> WalkTree(CommandQueue& queue, const Tree& tree, const Points& points,
                                    const SearchTask& task, const WalkPlan& plan) {
  const int64_t m = plan.only.count > 0 ? plan.only.count : task.queries.count;
  Walker walker{queue, tree, task, points.on_device(), plan.budget, plan.only.which};
  RETURN_IF_ERROR(walker.Start(/*sorts=*/plan.only.count == 0));
  const bool solo = WalksSolo(queue.facts(), tree.space, m, task.k);
  const bool reports = solo && plan.final_results != nullptr;
  const FinalResults final_results = reports ? *plan.final_results : FinalResults{};
  const int64_t tile = CeilDiv(m, CeilDiv(m, plan.queries_per_tile));
  for (int64_t first = 0; first < m; first += tile) {
    if (first > 0) RETURN_IF_ERROR(queue.EndTile());
    const int64_t count = std::min(tile, m - first);
    RETURN_IF_ERROR(solo ? walker.LaunchSolo(first, count, final_results)
                         : walker.LaunchWide(first, count));
  }
  if (!tree.shortener && plan.budget >= MostVisits(queue.facts(), tree.shape)) {
    return QueuedWalk{.is_reported = reports};
  }
  return QueuedWalk{walker.unfinished, walker.unfinished_count, reports};
}

Grid GridOfQueries(const DeviceFacts& facts, size_t queries) {
  return HasGpuShape(facts) ? Grid{queries, static_cast<size_t>(LanesOf(facts))}
                            : Grid{std::min(queries, kRunsPerCore * facts.compute_units)};
}

absl::StatusOr<Buffer> OrderByLeaf(CommandQueue& queue, const Tree& tree, const SearchTask& task) {
  Walker walker{queue, tree, task};
  RETURN_IF_ERROR(walker.Start(/*sorts=*/true));
  return walker.order;
}

absl::StatusOr<std::vector<VisitCount>> CountVisits(CommandQueue& queue, const Tree& tree,
                                                    const Points& points, const Rows& queries,
                                                    int64_t k, double limit, int64_t budget) {
  SearchTask task{.queries = queries, .k = k, .limit = limit};
  RETURN_IF_ERROR(AddParameters(queue, task));
  RETURN_IF_ERROR(task.AllocateResults(queue));
  ASSIGN_OR_RETURN(const Buffer visit_counts, queue.Allocate(queries.count * sizeof(VisitCount)));
  Walker walker{queue, tree, task, points.on_device(), budget};
  RETURN_IF_ERROR(walker.Start(/*sorts=*/false));
  RETURN_IF_ERROR(walker.LaunchWide(0, queries.count, visit_counts));
  return queue.Fetch<VisitCount>(visit_counts, queries.count);
}

bool WalksSolo(const DeviceFacts& facts, const Space& space, int64_t m, int64_t k) {
  const int64_t most = space.type == DataType::kFloat32 ? kMaxSoloFloats : kMaxSoloDoubles;
  return HasGpuShape(facts) && space.d <= kMaxSoloDims && k <= most &&
         AreManyQueries(facts, k <= kMaxQuickSoloK ? m : m / 4);
}

size_t ListBytes(const DeviceFacts& facts, const Space& space, int64_t k) {
  return ListRoom(facts, k) * space.neighbour_bytes();
}

size_t WalkBytesPerQuery(const DeviceFacts& facts, const Space& space, int64_t k) {
  // A ticket, a share of the buffers, and a place in the order and among the unfinished.
  constexpr size_t kSortingBytes = 5 * sizeof(uint32_t);
  const bool has_lists = HasGlobalLists(facts, space, k);
  const size_t short_row = space.d > kMaxTreeWidth ? kMaxTreeWidth * space.real_bytes() : 0;
  return kSortingBytes + short_row + (has_lists ? ListBytes(facts, space, k) : 0);
}

}  // namespace clserve::knn
