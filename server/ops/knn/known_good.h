#pragma once

#include "common/options.h"
#include "common/tensor.h"

namespace clserve::knn {

// Whether the host can tell at a glance that a device would accept these points, which spares a
// write the wait for one. False says nothing: the device then decides, and words any refusal. The
// options must be valid for the points. It is defined beside the device's check, in prepare.cc.
bool AreKnownGood(const Tensor& points, const IndexOptions& options);

}  // namespace clserve::knn
