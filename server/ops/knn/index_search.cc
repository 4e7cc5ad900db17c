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

absl::StatusOr<MemoryNeed> IndexSearch::PlanMemory(const Device& device,
                                                   std::span<const PlannedInput> inputs,
                                                   std::span<const PlannedOutput> outputs) const {
  ASSIGN_OR_RETURN(MemoryNeed need, SearchOperation::PlanMemory(device, inputs, outputs));
  if (with_positions_) need.host_bytes += 2 * outputs[0].spec.bytes();
  return need;
}

absl::StatusOr<Outcome> IndexSearch::Run(CommandQueue& queue,
                                         std::span<const ValuePtr> inputs) const {
  ASSIGN_OR_RETURN(Scope scope, ScopeOf(queue, snapshot_->segments, filter_));
  scope.by_position = with_positions_;
  ASSIGN_OR_RETURN(Outcome outcome, SearchSegments(queue, segments_, scope, spec_, *inputs[0]));
  if (!with_positions_) return outcome;
  ASSIGN_OR_RETURN(Tensor positions, ReadToHost(queue, *outcome.outputs[0]));
  RETURN_IF_ERROR(PutIndices(queue, std::move(positions), outcome));
  return outcome;
}

absl::StatusOr<Tensor> IndexSearch::ReadToHost(CommandQueue& queue, Value& value) {
  ASSIGN_OR_RETURN(Bytes data, queue.device().host_budget().Allocate(value.spec().bytes()));
  RETURN_IF_ERROR(value.ReadInto(queue, 0, data));
  RETURN_IF_ERROR(queue.Finish());
  return Tensor{value.spec(), std::move(data)};
}

absl::Status IndexSearch::PutIndices(CommandQueue& queue, Tensor positions,
                                     Outcome& outcome) const {
  ASSIGN_OR_RETURN(Bytes data, queue.device().host_budget().Allocate(positions.data.size()));
  Tensor indices{positions.spec, std::move(data)};
  const RowLocator locator(*snapshot_);
  std::ranges::transform(positions.As<int64_t>(), indices.As<int64_t>().begin(),
                         [&](int64_t position) {
                           if (position < 0) return position;
                           const auto [segment, row] = locator.Find(position);
                           return snapshot_->segments[segment].labels->IndexAt(row);
                         });
  outcome.outputs[0] = Value::OnHost(std::move(indices));
  if (with_positions_) outcome.outputs.push_back(Value::OnHost(std::move(positions)));
  return absl::OkStatus();
}

// The snapshot fixes d, and no other can have its address while this holds it.
std::string IndexSearch::RowwiseKey() const {
  return absl::StrCat("knn ", std::bit_cast<uintptr_t>(snapshot_.get()), " ", spec_.k, " ",
                      std::bit_cast<uint64_t>(spec_.limit), " ", NameOf(spec_.query_type), " ",
                      absl::StrJoin(spec_.query_columns, ","),
                      filter_.keeps_all() ? "" : " filtered", with_positions_ ? " positions" : "");
}

OperationPtr IndexSearch::Merged(std::span<const MergedPart> parts) const {
  const bool are_alike =
      filter_.keeps_all() || std::ranges::all_of(parts, [&](const auto& part) {
        return filter_.IsSameAs(static_cast<const IndexSearch&>(*part.operation).filter_);
      });
  return are_alike ? nullptr : MergeFilteredSearches(*this, parts);
}

}  // namespace clserve::knn
