#include "server/ops/knn/index_search.h"

#include <bit>

#include "absl/strings/str_join.h"
#include "server/opencl/device.h"

namespace clserve::knn {

std::vector<TensorSpec> IndexSearch::OutputSpecs() const {
  std::vector<TensorSpec> specs = SearchOperation::OutputSpecs();
  if (with_positions_) specs.push_back(specs[0]);
  return specs;
}

std::vector<OutputRole> IndexSearch::OutputRoles() const {
  std::vector<OutputRole> roles = SearchOperation::OutputRoles();
  if (with_positions_) roles.push_back(OutputRole::kPositions);
  return roles;
}

SearchOperationPtr IndexSearch::Part(RowShare share) const {
  return std::make_shared<IndexSearch>(corpus_, SpecOfPart(std::move(share)), queries_,
                                       /*with_positions=*/true);
}

absl::StatusOr<MemoryNeed> IndexSearch::PlanMemory(const Device& device,
                                                   std::span<const PlannedInput> inputs,
                                                   std::span<const PlannedOutput> outputs) const {
  ASSIGN_OR_RETURN(MemoryNeed need, SearchOperation::PlanMemory(device, inputs, outputs));
  if (with_positions_) need.host_bytes += outputs[0].spec.bytes();
  return need;
}

absl::StatusOr<Outcome> IndexSearch::Run(CommandQueue& queue,
                                         std::span<const ValuePtr> inputs) const {
  ASSIGN_OR_RETURN(Scope scope, corpus_.ScopeOn(queue, snapshot()));
  scope.by_position = with_positions_;
  ASSIGN_OR_RETURN(Outcome outcome, SearchSegments(queue, segments_, scope, spec_, *inputs[0]));
  if (with_positions_) RETURN_IF_ERROR(ReplacePositionsByIndices(queue, outcome));
  return outcome;
}

absl::Status IndexSearch::ReplacePositionsByIndices(CommandQueue& queue, Outcome& outcome) const {
  if (with_positions_) outcome.outputs.push_back(outcome.outputs[0]);
  ASSIGN_OR_RETURN(outcome.outputs[0], IndicesOf(queue, snapshot(), outcome.outputs[0]));
  return absl::OkStatus();
}

// The snapshot's address identifies it, since this operation keeps it alive. It also fixes the
// length of a query.
std::string IndexSearch::RowwiseKey() const {
  // A shared pass of filtered searches returns distances or sums, but not both.
  if (spec_.measures == Measures::kDistancesAndSums && !filter().keeps_all()) return "";
  return absl::StrCat("knn ", std::bit_cast<uintptr_t>(&snapshot()), " ", spec_.k, " ",
                      std::bit_cast<uint64_t>(spec_.limit), " ", NameOf(spec_.query_type), " ",
                      absl::StrJoin(spec_.query_columns, ","), " ",
                      static_cast<int>(spec_.measures), " ", spec_.share.Key(),
                      filter().keeps_all() ? "" : " filtered", with_positions_ ? " positions" : "");
}

OperationPtr IndexSearch::Merged(std::span<const MergedPart> parts) const {
  const bool are_alike =
      filter().keeps_all() || std::ranges::all_of(parts, [&](const auto& part) {
        return filter().IsSameAs(static_cast<const IndexSearch&>(*part.operation).filter());
      });
  return are_alike ? nullptr : MergeFilteredSearches(*this, parts);
}

}  // namespace clserve::knn
