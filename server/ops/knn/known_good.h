#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace clserve::knn {

// Whether a quick test on the host shows that a device would accept these points, so that a write
// need not wait for one. If it returns false they may still be good: a device then decides, and
// words any refusal. The options must be valid for the points. It is defined in prepare.cc, beside
// the device's check that it must agree with.
bool AreKnownGood(const Tensor& points, const IndexOptions& options);

}  // namespace clserve::knn
