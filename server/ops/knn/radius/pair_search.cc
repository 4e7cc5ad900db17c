#include "server/ops/knn/radius/pair_search.h"

#include <cmath>

#include "server/opencl/device.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/radius/find_pairs.h"

namespace clserve::knn {
namespace {

// The number of points within a radius is not known in advance, so times are predicted as for this
// many neighbours.
constexpr int64_t kTypicalNeighbours = 32;

}  // namespace

double LimitOfRadius(const Space& space, double radius) {
  constexpr double kNone = -std::numeric_limits<double>::infinity();
  if (space.rule().is_distance()) return radius < 0 ? kNone : space.LimitOfSums(radius);
  // The sum is the negated product.
  const double largest = space.largest_real();
  if (radius > largest) return kNone;
  const double limit = std::min(-radius, largest);
  if (space.type == DataType::kFloat64) return limit;
  const auto rounded = static_cast<float>(limit);
  return rounded <= limit ? rounded : std::nextafter(rounded, -HUGE_VALF);
}

absl::StatusOr<Buffer> UploadLimits(CommandQueue& queue, const Space& space,
                                    std::vector<double> limits) {
  if (space.type == DataType::kFloat64) return queue.Upload(std::move(limits));
  return queue.Upload(std::vector<float>(limits.begin(), limits.end()));
}

absl::StatusOr<SearchSpec> PairOperation::Check(const Corpus& corpus, const TensorSpec& queries,
                                                std::vector<std::string> query_columns) {
  RETURN_IF_ERROR(CheckPositionsFit(corpus));
  return CheckSearch(corpus.spec(), corpus.snapshot()->info.columns, corpus.QueriesSpecOr(queries),
                     {.k = 1, .query_columns = std::move(query_columns)});
}

size_t PairOperation::ExtraBytesPerQuery(const DeviceFacts& facts) const {
  const size_t own_row = 2 * spec_.space.given_row_bytes(spec_.query_type) + 2 * sizeof(uint32_t);
  return OwnBytesPerQuery(facts) + (corpus_.own_positions() ? own_row : 0);
}

absl::StatusOr<SearchPlan> PairOperation::PlanOn(const DeviceFacts& facts,
                                                 std::span<const SegmentPtr> segments) const {
  // The plan of a search for one neighbour covers the queries and the points. What this operation
  // adds for each query may take half of a page's room.
  const auto fitting = static_cast<int64_t>(PageBytes(facts) / 2 / ExtraBytesPerQuery(facts));
  return SearchPlan::Make(facts, segments, spec_,
                          std::min(queries_, std::max<int64_t>(fitting, 1)));
}

absl::StatusOr<MemoryNeed> PairOperation::PlanPages(const DeviceFacts& facts) const {
  ASSIGN_OR_RETURN(const SearchPlan plan, PlanOn(facts, segments_));
  MemoryNeed need = plan.Need();
  need.device_bytes += plan.page_queries * ExtraBytesPerQuery(facts);
  return need;
}

absl::StatusOr<PairOperation::PairSearch> PairOperation::PairSearch::Start(
    const PairOperation& operation, CommandQueue& queue, std::span<const ValuePtr> inputs) {
  const Corpus& corpus = operation.corpus_;
  PairSearch search(operation, queue, corpus.Open(inputs, Lifetime::kOnePage));
  ASSIGN_OR_RETURN(search.scope_, corpus.ScopeOn(queue, *search.snapshot_));
  search.scope_.by_position = true;
  ASSIGN_OR_RETURN(SearchPlan plan, operation.PlanOn(queue.facts(), SegmentsOf(*search.snapshot_)));
  search.placement_ = std::move(plan.placement);
  search.page_queries_ = plan.page_queries;
  if (!corpus.is_index()) inputs = inputs.subspan(1);
  if (!corpus.own_positions()) search.queries_ = inputs[0].get();
  search.other_inputs_ = inputs.subspan(search.queries_ != nullptr ? 1 : 0);
  return search;
}

absl::StatusOr<SearchTask> PairOperation::PairSearch::Prepare(int64_t first, int64_t count) const {
  const SearchSpec& spec = operation_.spec_;
  ASSIGN_OR_RETURN(Buffer given, queries_ != nullptr
                                     ? QueriesOnDevice(queue_, *queries_, first, count)
                                     : FetchRowsAt(queue_, *snapshot_, OwnPositions(first, count)));
  Preparer preparer = Preparer::ForQueries(spec.space, spec.query_type);
  ASSIGN_OR_RETURN(SearchTask task,
                   PrepareQueries(queue_, preparer, spec, std::move(given), first, count));
  // Own rows are checked as points, so that a refusal names them as the caller did.
  if (queries_ != nullptr) RETURN_IF_ERROR(preparer.Check(queue_));
  return task;
}

absl::Status PairOperation::PairSearch::Find(int64_t first, int64_t count, Sink sink,
                                             WalkNotes* notes) {
  if (queries_ == nullptr) {
    const std::span<const int64_t> own = OwnPositions(first, count);
    ASSIGN_OR_RETURN(sink.own, queue_.Upload(std::vector<uint32_t>(own.begin(), own.end())));
  }
  ASSIGN_OR_RETURN(const SearchTask task,
                   notes != nullptr && notes->task ? *notes->task : Prepare(first, count));
  const Demand page{count, kTypicalNeighbours};
  return ForEachSource(queue_, *placement_, scope_, page, [&](const Source& source) {
    const Demand demand = source.is_temporary ? page : Demand{operation_.queries_, page.k};
    ASSIGN_OR_RETURN(const Algorithm algorithm, FindPairs(queue_, source, task, demand, sink,
                                                          source.is_temporary ? nullptr : notes));
    if (algorithm == Algorithm::kKdTree) report_.algorithm = algorithm;
    return absl::OkStatus();
  });
}

absl::Status PairOperation::PairSearch::CheckPoints() const {
  if (operation_.corpus_.is_index()) return absl::OkStatus();
  if (operation_.queries_ == 0) RETURN_IF_ERROR(ReadEveryPoint(queue_, *placement_));
  return CheckNotAllTiny(*snapshot_);
}

}  // namespace clserve::knn
