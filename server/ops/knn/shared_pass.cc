// Searches with different filters can share one pass over the points: a search with no filter, for
// more neighbours than they want. Filters do not change the order of neighbours, so the first k
// that a query's filter keeps are that query's answer. A query that finds fewer than k is searched
// again with its filter. So are those whose filters keep too few rows for the shared pass to help.

#include <cmath>

#include "kernels/knn/shuffle.h"
#include "server/opencl/device.h"
#include "server/ops/knn/index_search.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

// Beyond this many neighbours, keeping them costs more than the pass saves.
constexpr int64_t kMostSharedNeighbours = 256;
// How many rows of a segment are tested to estimate the share that a pending filter keeps.
constexpr int64_t kSampledRows = 512;

// The queries that have one filter.
struct FilterGroup {
  const RowFilter* filter;
  std::vector<int64_t> queries = {};
  Scope scope = {};
  // Among this many unfiltered neighbours, there are nearly always k that the filter keeps.
  int64_t needed = 0;
};

absl::StatusOr<double> EstimateMatching(const MatchingRows& rows, const Labels& labels,
                                        Budget& budget) {
  if (rows.pending == nullptr) return static_cast<double>(rows.kept_so_far.count());
  const int64_t step = labels.rows / kSampledRows;
  std::vector<int64_t> sample;
  // Each lies somewhere within its step, since attributes are often periodic.
  for (int64_t i = 0; i < kSampledRows; ++i) {
    sample.push_back(i * step + ShuffledRow(i, INT32_MAX) % step);
  }
  ASSIGN_OR_RETURN(const RowSet matching, rows.Among(labels, sample, budget));
  return static_cast<double>(matching.count() * step);
}

absl::StatusOr<int64_t> NeededNeighbours(const Scope& scope, const Snapshot& snapshot, int64_t k,
                                         Budget& budget) {
  double matching = 0;
  double all = 0;
  for (size_t i = 0; i < scope.segments.size(); ++i) {
    const Labels& labels = *snapshot.segments[i].labels;
    ASSIGN_OR_RETURN(const double here,
                     EstimateMatching(scope.segments[i].matching, labels, budget));
    matching += here;
    all += static_cast<double>(labels.rows);
  }
  const double with_margin = static_cast<double>(k) + 3 * std::sqrt(static_cast<double>(k)) + 3;
  return std::llround(std::min(with_margin * (all + 1) / (matching + 1), 1e9));
}

std::span<std::byte> RowOf(const Tensor& matrix, int64_t row) {
  const size_t bytes = matrix.spec.shape[1] * SizeOf(matrix.spec.dtype);
  return matrix.data.span().subspan(row * bytes, bytes);
}

// The positions and the distances of some queries' neighbours, in host memory.
struct Found {
  // Copies neighbour number `from` of `source` to number `to`. Both index the flattened arrays.
  void Copy(const Found& source, int64_t from, int64_t to) const {
    const size_t bytes = SizeOf(distances.spec.dtype);
    positions.As<int64_t>()[to] = source.positions.As<int64_t>()[from];
    std::copy_n(source.distances.data.data() + from * bytes, bytes,
                distances.data.data() + to * bytes);
  }

  Tensor positions;
  Tensor distances;
};

class FilteredSearches final : public IndexSearch {
 public:
  FilteredSearches(const IndexSearch& first, std::span<const MergedPart> parts)
      : IndexSearch(first), parts_(parts.begin(), parts.end()) {}

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> /*outputs*/) const override {
    const int64_t queries = inputs[0].spec.shape[0];
    SearchSpec widest = spec_;
    widest.k = std::max(spec_.k, kMostSharedNeighbours);
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(device.facts(), segments_, widest, queries));
    MemoryNeed need = plan.Need();
    need.host_bytes = inputs[0].spec.bytes() +
                      queries * (widest.k + spec_.k) * 2 * (sizeof(int64_t) + sizeof(double));
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(const Tensor queries, ReadToHost(queue, *inputs[0]));
    const std::vector<TensorSpec> specs = spec_.ResultSpecs(queries.spec.shape[0]);
    Found answers;
    ASSIGN_OR_RETURN(answers.positions, AllocateTensor(specs[0], queue.device().host_budget()));
    ASSIGN_OR_RETURN(answers.distances, AllocateTensor(specs[1], queue.device().host_budget()));
    Outcome outcome{{Value::OnHost(answers.positions), Value::OnHost(answers.distances)},
                    KnnReport()};

    ASSIGN_OR_RETURN(std::vector<FilterGroup> groups, GroupByFilter(queue));
    RETURN_IF_ERROR(AnswerFromSharedPass(queue, queries, groups, answers, outcome));
    for (const FilterGroup& group : groups) {
      if (group.queries.empty()) continue;
      ASSIGN_OR_RETURN(const Found found,
                       Search(queue, group.scope, spec_.k, queries, group.queries, outcome));
      for (int64_t i = 0; i < std::ssize(group.queries) * spec_.k; ++i) {
        answers.Copy(found, i, group.queries[i / spec_.k] * spec_.k + i % spec_.k);
      }
    }
    RETURN_IF_ERROR(ReplacePositionsByIndices(queue, outcome));
    return outcome;
  }

 private:
  absl::StatusOr<std::vector<FilterGroup>> GroupByFilter(CommandQueue& queue) const {
    std::vector<FilterGroup> groups;
    int64_t query = 0;
    for (const MergedPart& part : parts_) {
      const RowFilter& filter = static_cast<const IndexSearch&>(*part.operation).filter();
      auto group = std::ranges::find_if(
          groups, [&](const FilterGroup& known) { return known.filter->IsSameAs(filter); });
      if (group == groups.end()) {
        ASSIGN_OR_RETURN(Scope scope, ScopeOf(queue, snapshot(), filter));
        ASSIGN_OR_RETURN(const int64_t needed, NeededNeighbours(scope, snapshot(), spec_.k,
                                                                queue.device().host_budget()));
        group = groups.insert(group, {&filter, {}, std::move(scope), needed});
      }
      for (int64_t i = 0; i < part.rows; ++i) group->queries.push_back(query++);
    }
    return groups;
  }

  // Runs the shared pass if that is faster than a search for each group, and removes the queries
  // that it has answered from their groups.
  absl::Status AnswerFromSharedPass(CommandQueue& queue, const Tensor& queries,
                                    std::span<FilterGroup> groups, const Found& answers,
                                    Outcome& outcome) const {
    std::vector<FilterGroup*> sharing;
    std::vector<int64_t> which;
    int64_t k = 0;
    double seconds_apart = 0;
    for (FilterGroup& group : groups) {
      if (group.needed > kMostSharedNeighbours) continue;
      sharing.push_back(&group);
      which.insert(which.end(), group.queries.begin(), group.queries.end());
      k = std::max(k, group.needed);
      // With a gathered copy of its rows, a search takes time in proportion to them.
      seconds_apart +=
          SearchSeconds(queue.facts(), segments_, std::ssize(group.queries), spec_.k, spec_.share) *
          std::min(1.0, 2.0 * spec_.k / group.needed);
    }
    if (sharing.size() < 2 || SearchSeconds(queue.facts(), segments_, std::ssize(which), k,
                                            spec_.share) > seconds_apart) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Scope live, ScopeOf(queue, snapshot(), RowFilter()));
    ASSIGN_OR_RETURN(const Found found, Search(queue, live, k, queries, which, outcome));
    int64_t next = 0;
    for (FilterGroup* group : sharing) {
      std::vector<int64_t> unanswered;
      for (const int64_t query : group->queries) {
        ASSIGN_OR_RETURN(const bool is_answered, TakeMatching(group->scope, found, next++, answers,
                                                              query, queue.device().host_budget()));
        if (!is_answered) unanswered.push_back(query);
      }
      group->queries = std::move(unanswered);
    }
    return absl::OkStatus();
  }

  // Which of `positions` the filter of `scope` keeps. It keeps no negative one.
  absl::StatusOr<std::vector<bool>> KeptAmong(const Scope& scope,
                                              std::span<const int64_t> positions,
                                              Budget& budget) const {
    std::vector<bool> is_kept(positions.size());
    int64_t first = 0;
    for (size_t i = 0; i < scope.segments.size(); ++i) {
      const Labels& labels = *snapshot().segments[i].labels;
      std::vector<int64_t> rows;
      std::vector<size_t> places;
      for (size_t place = 0; place < positions.size(); ++place) {
        if (positions[place] < first || positions[place] >= first + labels.rows) continue;
        rows.push_back(positions[place] - first);
        places.push_back(place);
      }
      first += labels.rows;
      if (rows.empty()) continue;
      ASSIGN_OR_RETURN(const RowSet kept, scope.segments[i].matching.Among(labels, rows, budget));
      kept.ForEach([&](int64_t listed) { is_kept[places[listed]] = true; });
    }
    return is_kept;
  }

  // Answers `query` from row `row` of `found`, if that has enough neighbours within `scope`.
  absl::StatusOr<bool> TakeMatching(const Scope& scope, const Found& found, int64_t row,
                                    const Found& answers, int64_t query, Budget& budget) const {
    const int64_t length = found.positions.spec.shape[1];
    const auto positions = found.positions.As<int64_t>().subspan(row * length, length);
    ASSIGN_OR_RETURN(const std::vector<bool> is_kept, KeptAmong(scope, positions, budget));
    int64_t taken = 0;
    for (int64_t place = 0; place < length && taken < spec_.k; ++place) {
      const int64_t from = row * length + place;
      if (positions[place] < 0) {
        // There are no more neighbours at all.
        while (taken < spec_.k) answers.Copy(found, from, query * spec_.k + taken++);
      } else if (is_kept[place]) {
        answers.Copy(found, from, query * spec_.k + taken++);
      }
    }
    return taken == spec_.k;
  }

  // Searches the listed rows of `queries`, and adds its report to `outcome`.
  absl::StatusOr<Found> Search(CommandQueue& queue, Scope scope, int64_t k, const Tensor& queries,
                               std::span<const int64_t> which, Outcome& outcome) const {
    const Tensor some =
        Tensor::Allocate({queries.spec.dtype, {std::ssize(which), queries.spec.shape[1]}});
    for (int64_t i = 0; i < std::ssize(which); ++i) {
      std::ranges::copy(RowOf(queries, which[i]), RowOf(some, i).begin());
    }
    SearchSpec spec = spec_;
    spec.k = k;
    scope.by_position = true;
    Found found;
    {
      ASSIGN_OR_RETURN(const Outcome searched,
                       SearchSegments(queue, segments_, scope, spec, *Value::Borrowing(some)));
      outcome.details = JoinDetails(outcome.details, searched.details);
      ASSIGN_OR_RETURN(found.positions, ReadToHost(queue, *searched.outputs[0]));
      ASSIGN_OR_RETURN(found.distances, ReadToHost(queue, *searched.outputs[1]));
    }
    queue.ReleaseClaims();
    RETURN_IF_ERROR(queue.EndTile());
    return found;
  }

  const std::vector<MergedPart> parts_;
};

}  // namespace

OperationPtr MergeFilteredSearches(const IndexSearch& first, std::span<const MergedPart> parts) {
  return std::make_shared<FilteredSearches>(first, parts);
}

}  // namespace clserve::knn
