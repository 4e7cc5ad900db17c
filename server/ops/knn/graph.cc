// The k-NN graph: the neighbours of rows that are their own queries. It searches for k + 1
// neighbours, and then drops each row from its own results.

#include "server/opencl/device.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/search_operation.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

class GraphSearch final : public SearchOperation {
 public:
  GraphSearch(const Corpus& corpus, const SearchSpec& spec, bool with_positions)
      : SearchOperation(corpus, spec, corpus.OwnRowsSpec().shape[0]),
        with_own_row_(spec),
        with_positions_(with_positions) {
    ++with_own_row_.k;
  }

  std::vector<TensorSpec> OutputSpecs() const override {
    std::vector<TensorSpec> specs = SearchOperation::OutputSpecs();
    specs.push_back(corpus_.own_positions()->spec);
    if (with_positions_) specs.push_back(specs[0]);
    return specs;
  }

  std::vector<OutputRole> OutputRoles() const override {
    std::vector<OutputRole> roles = SearchOperation::OutputRoles();
    roles.push_back(OutputRole::kOwnIndices);
    if (with_positions_) roles.push_back(OutputRole::kPositions);
    return roles;
  }

  SearchOperationPtr Part(RowShare share) const override {
    return std::make_shared<GraphSearch>(corpus_, SpecOfPart(std::move(share)),
                                         /*with_positions=*/true);
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                        std::span<const PlannedInput> /*inputs*/,
                                        std::span<const PlannedOutput> outputs) const override {
    ASSIGN_OR_RETURN(const int64_t page, PageQueries(device.facts()));
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(device.facts(), segments_, with_own_row_, page));
    MemoryNeed need = plan.Need();
    need.device_bytes += page * ExtraBytesPerQuery();
    for (const PlannedOutput& output : outputs) need.host_bytes += output.spec.bytes();
    if (!with_positions_ && !PositionsAreIndices(*corpus_.snapshot())) {
      need.host_bytes += outputs[0].spec.bytes();
    }
    return need;
  }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(const int64_t page, PageQueries(queue.facts()));
    const SnapshotPtr snapshot =
        corpus_.Open(inputs, queries_ > page ? Lifetime::kSeveralPages : Lifetime::kOnePage);
    ASSIGN_OR_RETURN(Scope scope, corpus_.ScopeOn(queue, *snapshot));
    scope.by_position = true;
    const std::vector<TensorSpec> specs = spec_.ResultSpecs(queries_);
    const size_t bytes_each = sizeof(int64_t) + spec_.space.real_bytes();
    const size_t limit =
        ClaimRoomForResults(queue, *snapshot, specs[0].elements(), bytes_each) ? SIZE_MAX : 0;
    ASSIGN_OR_RETURN(const ValueBuilder positions, ValueBuilder::Create(queue, specs[0], limit));
    ASSIGN_OR_RETURN(const ValueBuilder distances, ValueBuilder::Create(queue, specs[1], limit));
    Outcome outcome{.details = KnnReport()};
    const std::span<const int64_t> own = corpus_.own_positions()->As<int64_t>();
    for (int64_t first = 0; first < queries_; first += page) {
      if (first > 0) RETURN_IF_ERROR(queue.EndTile());
      ASSIGN_OR_RETURN(
          const std::any details,
          SearchPage(queue, *snapshot, scope, own.subspan(first, std::min(page, queries_ - first)),
                     first, positions, distances));
      outcome.details = JoinDetails(outcome.details, details);
    }
    if (!corpus_.is_index()) RETURN_IF_ERROR(CheckNotAllTiny(*snapshot));

    ASSIGN_OR_RETURN(const ValuePtr found, positions.Build(queue));
    ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), IndicesOf(queue, *snapshot, found));
    ASSIGN_OR_RETURN(outcome.outputs.emplace_back(), distances.Build(queue));
    ASSIGN_OR_RETURN(outcome.outputs.emplace_back(),
                     IndicesOf(queue, *snapshot, Value::OnHost(*corpus_.own_positions())));
    if (with_positions_) outcome.outputs.push_back(found);
    return outcome;
  }

 private:
  // The device memory for each query beyond the search's plan: two copies of its row while that is
  // fetched, its position, and two more copies of its results.
  size_t ExtraBytesPerQuery() const {
    return 2 * spec_.space.given_row_bytes(spec_.query_type) + 2 * sizeof(uint32_t) +
           2 * with_own_row_.k * (sizeof(int64_t) + spec_.space.real_bytes());
  }

  // The queries in one page. Their extra memory may take half of a page's room.
  absl::StatusOr<int64_t> PageQueries(const DeviceFacts& facts) const {
    ASSIGN_OR_RETURN(const SearchPlan plan,
                     SearchPlan::Make(facts, segments_, with_own_row_, queries_));
    const auto fitting = static_cast<int64_t>(PageBytes(facts) / 2 / ExtraBytesPerQuery());
    return std::max<int64_t>(std::min(plan.page_queries, fitting), 1);
  }

  // Searches for the rows at the positions `own`, which are the queries from number `first` on, and
  // writes their results. Returns the search's KnnReport.
  absl::StatusOr<std::any> SearchPage(CommandQueue& queue, const Snapshot& snapshot,
                                      const Scope& scope, std::span<const int64_t> own,
                                      int64_t first, const ValueBuilder& positions,
                                      const ValueBuilder& distances) const {
    const int64_t count = std::ssize(own);
    ASSIGN_OR_RETURN(Buffer rows, FetchRowsAt(queue, snapshot, own));
    const ValuePtr queries =
        Value::OnDevice({spec_.query_type, {count, spec_.space.columns}}, std::move(rows));
    ASSIGN_OR_RETURN(const Outcome found,
                     SearchSegments(queue, SegmentsOf(snapshot), scope, with_own_row_, *queries));
    ASSIGN_OR_RETURN(const Buffer all_positions, found.outputs[0]->On(queue));
    ASSIGN_OR_RETURN(const Buffer all_distances, found.outputs[1]->On(queue));
    ASSIGN_OR_RETURN(const Buffer dropped,
                     queue.Upload(std::vector<uint32_t>(own.begin(), own.end())));
    const size_t position_bytes = spec_.k * sizeof(int64_t);
    const size_t distance_bytes = spec_.k * spec_.space.real_bytes();
    ASSIGN_OR_RETURN(const Buffer kept_positions, queue.Allocate(count * position_bytes));
    ASSIGN_OR_RETURN(const Buffer kept_distances, queue.Allocate(count * distance_bytes));
    RETURN_IF_ERROR(queue.Launch(Program("knn/drop_own.cl").DefineType("REAL", spec_.space.type),
                                 "DropOwn", ElementGrid(queue.facts(), count * spec_.k),
                                 all_positions, all_distances, dropped,
                                 static_cast<uint32_t>(count), static_cast<uint32_t>(spec_.k),
                                 kept_positions, kept_distances));
    RETURN_IF_ERROR(
        positions.Write(queue, first * position_bytes, kept_positions, count * position_bytes));
    RETURN_IF_ERROR(
        distances.Write(queue, first * distance_bytes, kept_distances, count * distance_bytes));
    return found.details;
  }

  // The same search for one more neighbour.
  SearchSpec with_own_row_;
  const bool with_positions_;
};

}  // namespace

OperationPtr MakeGraphSearch(const Corpus& corpus, const SearchSpec& spec, bool with_positions) {
  return std::make_shared<GraphSearch>(corpus, spec, with_positions);
}

}  // namespace clserve::knn
