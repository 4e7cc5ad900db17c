#include "server/ops/knn/search_plan.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxPageQueries = int64_t{1} << 22;
constexpr int64_t kMaxPageQueriesInTree = int64_t{1} << 24;
// Results this small go to host memory at once, within the wait that a search needs anyway.
constexpr size_t kEagerResultBytes = 64 * kKiB;
// A scan for more neighbours than this may have to take the points in pieces.
constexpr int64_t kMaxUnmergedK = 512;

// The memory for one query's neighbours in one source.
size_t FoundBytes(const SearchSpec& spec, const Placement& placement) {
  return std::min(spec.k, placement.largest_source()) *
         (spec.space.real_bytes() + sizeof(uint32_t));
}

// What each query of a page takes on the device.
size_t BytesPerQuery(const DeviceFacts& facts, const SearchSpec& spec, const Placement& placement) {
  const Space& space = spec.space;
  const size_t given =
      space.given_row_bytes(spec.query_type) * (spec.query_columns.empty() ? 1 : 2);
  const size_t exact = space.d * space.CoordinateBytes(space.MayHaveResiduals(spec.query_type));
  const int64_t found = std::min(spec.k, placement.largest_source());
  // A scan in pieces holds the neighbours in a piece, and the best before and after it.
  const bool may_scan_in_pieces = placement.has_optional_rows() || found > kMaxUnmergedK;
  const size_t of_source = FoundBytes(spec, placement) * (may_scan_in_pieces ? 4 : 1);
  const size_t best =
      spec.k * (space.real_bytes() + sizeof(int64_t)) * (placement.is_one_source() ? 1 : 2);
  const size_t walk = AllowsTree(space, spec.options) ? WalkBytesPerQuery(facts, space, found) : 0;
  // Limits, and the numbers of unfinished queries.
  const size_t bookkeeping = 4 * space.real_bytes() + 2 * sizeof(uint32_t);
  return given + space.row_bytes() + exact + of_source + best + walk + bookkeeping;
}

// The scratch memory to reserve. It is at most AllScratchBytes, which a small search could never
// fill, plus what hiding points from a screen takes.
size_t ScratchNeed(const DeviceFacts& facts, const Space& space, int64_t points, int64_t queries,
                   size_t per_query) {
  // A query's list and its two sets of runs hold each point at most once and twice. Building a
  // screen and trying a tree search a sample, with as many as a few hundred queries.
  const double lists =
      static_cast<double>(points) * (sizeof(uint32_t) + 4 * space.neighbour_bytes());
  const double sample = std::min<double>(points, 2048 + points / 32.0);
  const double bound = (queries + 1.0) * (lists + 4.0 * per_query + sizeof(double) * 16) +
                       (1024 + 4 * sample) * (space.row_bytes() + 64.0);
  // Hiding points from a screen takes two words for each, and a filter some bits.
  return static_cast<size_t>(std::min<double>(bound, AllScratchBytes(facts))) +
         2 * sizeof(uint32_t) * points + 4 * (points / 8 + sizeof(uint64_t));
}

}  // namespace

absl::StatusOr<SearchPlan> SearchPlan::Make(const DeviceFacts& facts,
                                            std::span<const SegmentPtr> segments,
                                            const SearchSpec& spec, int64_t queries) {
  SearchPlan plan{Placement(facts, segments, ResidentBytes(facts), spec.share)};
  RETURN_IF_ERROR(plan.placement.CheckRowsFit(facts));
  const auto refuse = [&] {
    return absl::ResourceExhaustedError(absl::StrCat(
        "k is ", spec.k, ", and one query with its neighbours does not fit the ",
        FormatBytes(facts.budget_bytes), " of ", facts.id, "; lower k or raise --device-memory"));
  };
  if (spec.k > INT32_MAX) {
    return absl::ResourceExhaustedError(
        absl::StrCat("k is ", spec.k, "; it may be at most ", INT32_MAX,
                     ", and all places beyond the number of points would be empty"));
  }
  if (spec.k * sizeof(int64_t) > facts.max_buffer_bytes) return refuse();

  size_t per_query = BytesPerQuery(facts, spec, plan.placement);
  if (per_query > PageBytes(facts)) {
    // A single query is larger than a page, so it takes room from the points, some or all of which
    // are then streamed. Streaming may add a copy of its best neighbours, and searching it again
    // needs more than scratch memory has.
    const size_t room = PageBytes(facts) + ResidentBytes(facts);
    plan.placement = Placement(facts, segments, room - std::min(room, 2 * per_query), spec.share);
    per_query = BytesPerQuery(facts, spec, plan.placement) + 2 * FoundBytes(spec, plan.placement);
    if (per_query > room) return refuse();
  }
  const size_t result_row_bytes = spec.k * (sizeof(int64_t) + spec.space.real_bytes());
  const size_t result_bytes = queries * result_row_bytes;
  const size_t index_bytes = queries * spec.k * sizeof(int64_t);
  // Cuts the queries into equal pages, in which each takes `page_bytes`.
  const auto plan_pages = [&](size_t page_bytes, int64_t most_queries) {
    const auto most = std::clamp<int64_t>(PageBytes(facts) / page_bytes, 1, most_queries);
    const int64_t pages = std::max<int64_t>(CeilDiv(queries, most), 1);
    plan.page_queries = std::max<int64_t>(CeilDiv(queries, pages), 1);
    plan.device_bytes = plan.page_queries * page_bytes +
                        ScratchNeed(facts, spec.space, plan.placement.largest_source(),
                                    plan.page_queries, per_query);
  };
  // A search of several pages may be long, and must leave room for another like it meanwhile.
  const auto results_fit_beside_pages = [&] {
    return result_bytes <= plan.placement.spare_bytes() &&
           plan.Need().TotalDeviceBytes() + result_bytes <= LongJobBytes(facts.budget_bytes) / 2;
  };

  plan_pages(per_query, kMaxPageQueries);
  plan.results_on_device = index_bytes > kEagerResultBytes && index_bytes <= facts.max_buffer_bytes;
  // A page's memory includes its own results, so only a search of several pages needs more for
  // them.
  if (plan.results_on_device && plan.page_queries < queries) {
    // The more queries a page has, the more alike are those that a warp takes through a tree. A
    // search of one source writes straight to the outputs, so its pages need no room for results.
    if (plan.placement.is_one_source() && HasGpuShape(facts) &&
        PlansTree(spec.space, spec.options)) {
      plan_pages(per_query - result_row_bytes, kMaxPageQueriesInTree);
      if (!results_fit_beside_pages()) plan_pages(per_query, kMaxPageQueries);
    }
    plan.results_on_device = results_fit_beside_pages();
    if (plan.results_on_device) plan.device_bytes += result_bytes;
  }
  if (!plan.results_on_device) plan.host_bytes = result_bytes;
  // For rows that are not on the device, the host turns a page's neighbours into their ids.
  const auto has_ids = [](const SegmentPtr& segment) { return segment->spec().has_ids; };
  if (plan.placement.has_optional_rows() && std::ranges::any_of(segments, has_ids)) {
    plan.host_bytes += plan.page_queries * spec.k * (sizeof(uint32_t) + sizeof(int64_t));
  }
  if (spec.measures == Measures::kDistancesAndSums) {
    plan.host_bytes += 2 * (result_bytes - index_bytes);
  }
  return plan;
}

MemoryNeed SearchPlan::Need() const {
  MemoryNeed need{.device_bytes = device_bytes, .host_bytes = host_bytes};
  placement.AddTo(need);
  return need;
}

}  // namespace clserve::knn
