#include "server/ops/knn/search_operation.h"

#include "common/parallel.h"
#include "server/opencl/device.h"
#include "server/ops/knn/segments/placement.h"
#include "server/ops/knn/shares.h"

namespace clserve::knn {

absl::StatusOr<Tensor> ReadToHost(CommandQueue& queue, Value& value) {
  ASSIGN_OR_RETURN(Bytes data, queue.device().host_budget().Allocate(value.spec().bytes()));
  RETURN_IF_ERROR(value.ReadInto(queue, 0, data));
  RETURN_IF_ERROR(queue.Finish());
  return Tensor{value.spec(), std::move(data)};
}

absl::StatusOr<ValuePtr> IndicesOf(CommandQueue& queue, const Snapshot& snapshot,
                                   ValuePtr positions) {
  if (PositionsAreIndices(snapshot)) return positions;
  ASSIGN_OR_RETURN(Tensor indices, ReadToHost(queue, *positions));
  const std::span<int64_t> values = indices.As<int64_t>();
  const RowLocator locator(snapshot);
  ForEachRun(values.size(), values.size_bytes(), [&](size_t begin, size_t end) {
    for (int64_t& value : values.subspan(begin, end - begin)) {
      if (value < 0) continue;
      const auto [segment, row] = locator.Find(value);
      value = snapshot.segments[segment].labels->IndexAt(row);
    }
  });
  return Value::OnHost(std::move(indices));
}

absl::StatusOr<MemoryNeed> SearchOperation::PlanMemory(
    const Device& device, std::span<const PlannedInput> inputs,
    std::span<const PlannedOutput> /*outputs*/) const {
  ASSIGN_OR_RETURN(const SearchPlan plan,
                   SearchPlan::Make(device.facts(), segments_, spec_, inputs.back().spec.shape[0]));
  return plan.Need();
}

bool SearchOperation::ClaimRoomForResults(CommandQueue& queue, const Snapshot& snapshot,
                                          int64_t count, size_t bytes_each) const {
  const DeviceFacts& facts = queue.facts();
  // Positions become other indices on the host. A search of several sources gives up its claims
  // after each one.
  return PositionsAreIndices(snapshot) && count * sizeof(int64_t) <= facts.max_buffer_bytes &&
         Placement(facts, segments_, ResidentBytes(facts), spec_.share).is_one_source() &&
         queue.TryClaim(this, count * bytes_each);
}

std::vector<Role> SearchOperation::Roles() const {
  std::vector<Role> roles = {Role::kIndices};
  if (spec_.measures != Measures::kSums) roles.push_back(Role::kDistances);
  if (spec_.measures != Measures::kDistances) roles.push_back(Role::kSums);
  return roles;
}

SearchSpec SearchOperation::SpecOfPart(RowShare share) const {
  SearchSpec spec = spec_;
  spec.measures = Measures::kSums;
  spec.share = std::move(share);
  return spec;
}

std::any SearchOperation::JoinDetails(const std::any& one, const std::any& other) const {
  auto report = std::any_cast<KnnReport>(one);
  const auto& more = std::any_cast<const KnnReport&>(other);
  if (more.algorithm == Algorithm::kKdTree) report.algorithm = more.algorithm;
  report.rescanned_queries += more.rescanned_queries;
  return report;
}

}  // namespace clserve::knn
