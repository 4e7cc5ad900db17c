#include "server/ops/histogram/tally/slabs.h"

#include <algorithm>

#include "server/ops/primitives/view/copy.h"

namespace clserve::histogram {

absl::Status ForEachSlab(CommandQueue& queue, const Shape& shape, int64_t most_elements,
                         absl::FunctionRef<absl::Status(const Slab&)> visit) {
  int axis = static_cast<int>(shape.size()) - 1;
  int64_t inner = 1;
  for (; axis > 0 && inner * shape[axis] <= most_elements; --axis) inner *= shape[axis];
  const int64_t elements = TensorSpec{.shape = shape}.elements();
  for (int64_t first = 0; first < elements;) {
    if (first > 0) RETURN_IF_ERROR(queue.EndTile());
    const int64_t size = std::min(most_elements / inner, shape[axis] - first / inner % shape[axis]);
    RETURN_IF_ERROR(visit({first, size * inner, axis, size}));
    first += size * inner;
  }
  return absl::OkStatus();
}

absl::StatusOr<Elements> Stretched::In(CommandQueue& queue, const Slab& slab) const {
  if (!data) return Elements();
  if (is_dense) return Elements{data, slab.first_element};
  View part = {.axes = {view.axes.begin() + slab.axis, view.axes.end()}};
  part.axes.front().size = slab.size;
  int64_t position = slab.first_element;
  for (auto axis = view.axes.rbegin(); axis != view.axes.rend(); position /= axis++->size) {
    part.origin += position % axis->size * axis->stride;
  }
  ASSIGN_OR_RETURN(Buffer copy, queue.Allocate(slab.elements * SizeOf(spec.dtype)));
  RETURN_IF_ERROR(CopyView(queue, part, spec, data, copy));
  return Elements{std::move(copy)};
}

}  // namespace clserve::histogram
