// Results as sums, by which those of different points can be merged exactly.
#pragma once

#include "common/tensor.h"
#include "server/base/budget.h"
#include "server/ops/knn/space.h"

namespace clserve::knn {

// The distances that a search returns for these sums, with the same bits as on a device.
absl::StatusOr<Tensor> DistancesOf(const Space& space, const Tensor& sums, Budget& budget);

}  // namespace clserve::knn
