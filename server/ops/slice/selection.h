#pragma once

#include "common/array_options.h"
#include "common/tensor.h"
#include "server/ops/primitives/view/view.h"

namespace clserve::slice {

// The elements that a slice takes from a dense input, by the rules of docs/reference/slice.md. The
// rank of the result is not checked.
absl::StatusOr<View> Select(const Shape& shape, const SliceOptions& options);

}  // namespace clserve::slice
