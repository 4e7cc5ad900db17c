#include "server/ops/knn/search_operation.h"

#include "server/opencl/device.h"
#include "server/ops/knn/memory_budget.h"
#include "server/ops/knn/segments/placement.h"

namespace clserve::knn {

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
  // Results cannot stay on the device if the host has to turn their positions into indices, nor in
  // a search of several sources, which gives up its claims after each one.
  return PositionsAreIndices(snapshot) && count * sizeof(int64_t) <= facts.max_buffer_bytes &&
         Placement(facts, segments_, ResidentBytes(facts), spec_.share).is_one_source() &&
         queue.TryClaim(this, count * bytes_each);
}

std::vector<OutputRole> SearchOperation::OutputRoles() const {
  std::vector<OutputRole> roles = {OutputRole::kIndices};
  if (spec_.measures != Measures::kSums) roles.push_back(OutputRole::kDistances);
  if (spec_.measures != Measures::kDistances) roles.push_back(OutputRole::kSums);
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
  report.Include(std::any_cast<const KnnReport&>(other));
  return report;
}

}  // namespace clserve::knn
