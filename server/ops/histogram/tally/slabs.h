// Cuts arrays that broadcast to one shape into slabs, which a launch can take side by side.
#pragma once

#include "server/ops/histogram/extremes.h"
#include "server/ops/primitives/view/view.h"

namespace clserve::histogram {

// Consecutive elements of an array: one index of each axis before `axis`, `size` indices of that
// axis, and all of the later ones.
struct Slab {
  int64_t first_element;
  int64_t elements;
  int axis;
  int64_t size;
};

// Visits slabs of at most `most_elements` that cover `shape`, which has an axis and elements. Each
// is a tile of work.
absl::Status ForEachSlab(CommandQueue& queue, const Shape& shape, int64_t most_elements,
                         absl::FunctionRef<absl::Status(const Slab&)> visit);

// An array on the device, which `view` stretches to the shape that is cut into slabs.
struct Stretched {
  // The array's elements for `slab`: in place if it is dense, and otherwise copied to a new buffer.
  // If `data` is null, so is their buffer.
  absl::StatusOr<Elements> In(CommandQueue& queue, const Slab& slab) const;

  TensorSpec spec;
  Buffer data;
  View view;
  bool is_dense = true;
};

}  // namespace clserve::histogram
