// Turns sums into distances on the host, for searches that return sums or merge by them.
#pragma once

#include "common/tensor.h"
#include "server/base/budget.h"
#include "server/ops/knn/space.h"

namespace clserve::knn {

// The distances that a search returns for these sums, with the same bits as on a device.
absl::StatusOr<Tensor> DistancesOf(const Space& space, const Tensor& sums, Budget& budget);

}  // namespace clserve::knn
