#include "server/ops/knn/sums.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {

absl::StatusOr<Tensor> DistancesOf(const Space& space, const Tensor& sums, Budget& budget) {
  ASSIGN_OR_RETURN(const Tensor distances, AllocateTensor(sums.spec, budget));
  const auto report = [&](auto sum) { return Reported(sum, space.rule().report); };
  if (space.type == DataType::kFloat32) {
    std::ranges::transform(sums.As<float>(), distances.As<float>().begin(), report);
  } else {
    std::ranges::transform(sums.As<double>(), distances.As<double>().begin(), report);
  }
  return distances;
}

}  // namespace clserve::knn
