#pragma once

#include "common/exact_element.h"

namespace clserve::reference {

// The size of an axis counted from the last; 1 past the first.
inline int64_t SizeFromEnd(const Shape& shape, size_t axis) {
  return axis < shape.size() ? shape[shape.size() - 1 - axis] : 1;
}

// Which element of an `input` broadcasting puts at `position` of a tensor of `shape`.
inline int64_t BroadcastPosition(const Shape& input, const Shape& shape, int64_t position) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t size = SizeFromEnd(input, axis);
    if (size != 1) source += position % size * stride;
    stride *= size;
    position /= SizeFromEnd(shape, axis);
  }
  return source;
}

}  // namespace clserve::reference
