#include "reference/slice.h"

#include <cstring>
#include <optional>
#include <vector>

namespace clserve::reference {
namespace {

using Indices = std::vector<int64_t>;

bool HasBit(uint64_t mask, size_t entry) { return entry < 64 && (mask >> entry & 1) != 0; }

// Python's list(range(size))[begin:end:stride], found by walking the whole axis.
Indices KeptIndices(int64_t size, std::optional<int64_t> begin = {},
                    std::optional<int64_t> end = {}, int64_t stride = 1) {
  if (begin && *begin < 0) *begin += size;
  if (end && *end < 0) *end += size;
  const auto before = [&](int64_t a, int64_t b) { return stride > 0 ? a < b : a > b; };
  Indices kept;
  int64_t steps = 0;
  for (int64_t i = 0; i < size; ++i) {
    const int64_t index = stride > 0 ? i : size - 1 - i;
    if ((begin && before(index, *begin)) || (end && !before(index, *end))) continue;
    if (steps++ % stride == 0) kept.push_back(index);
  }
  return kept;
}

}  // namespace

Tensor Slice(const Tensor& input, const SliceOptions& options) {
  const Shape& sizes = input.spec.shape;
  std::vector<Indices> kept;  // For each axis of the input.
  Shape shape;
  const auto keep = [&](Indices indices) {
    shape.push_back(std::ssize(indices));
    kept.push_back(std::move(indices));
  };
  const auto bound = [](const Indices& values, uint64_t mask, size_t entry) {
    return HasBit(mask, entry) ? std::nullopt : std::optional(values[entry]);
  };

  const size_t entries = options.begin.size();
  for (size_t entry = 0; entry < entries; ++entry) {
    if (HasBit(options.ellipsis_mask, entry)) {
      size_t later_axes = 0;
      for (size_t later = entry + 1; later < entries; ++later) {
        if (!HasBit(options.new_axis_mask, later)) ++later_axes;
      }
      while (kept.size() + later_axes < sizes.size()) keep(KeptIndices(sizes[kept.size()]));
    } else if (HasBit(options.new_axis_mask, entry)) {
      shape.push_back(1);
    } else if (HasBit(options.shrink_axis_mask, entry)) {
      const int64_t size = sizes[kept.size()];
      kept.push_back({(options.begin[entry] + size) % size});
    } else {
      keep(KeptIndices(sizes[kept.size()], bound(options.begin, options.begin_mask, entry),
                       bound(options.end, options.end_mask, entry),
                       options.strides.empty() ? 1 : options.strides[entry]));
    }
  }
  while (kept.size() < sizes.size()) keep(KeptIndices(sizes[kept.size()]));

  Tensor output = Tensor::Allocate({input.spec.dtype, shape, input.spec.fraction_bits});
  const size_t width = SizeOf(input.spec.dtype);
  for (int64_t position = 0, count = output.spec.elements(); position < count; ++position) {
    int64_t rest = position;
    int64_t source = 0;
    int64_t stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      source += kept[axis][rest % std::ssize(kept[axis])] * stride;
      rest /= std::ssize(kept[axis]);
      stride *= sizes[axis];
    }
    std::memcpy(output.data.data() + position * width, input.data.data() + source * width, width);
  }
  return output;
}

}  // namespace clserve::reference
