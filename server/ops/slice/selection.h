#pragma once

#include <cstdint>
#include <vector>

#include "common/options.h"
#include "common/tensor.h"
#include "server/ops/view.h"

namespace clserve::slice {

// The elements that a slice takes from a dense input.
struct Selection {
  // The offset of the first, if there are any.
  int64_t origin = 0;
  // The axes of the output.
  std::vector<Axis> axes;
};

// Applies the rules of docs/slice.md. The rank of the result is not checked.
absl::StatusOr<Selection> Select(const Shape& shape, const SliceOptions& options);

}  // namespace clserve::slice
