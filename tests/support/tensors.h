#pragma once

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "common/tensor.h"

namespace clserve {

using Random = std::mt19937_64;

// In [low, high].
int64_t RandomInt(Random& random, int64_t low, int64_t high);

// Of any rank, mixing short and long axes, with 1 to `elements` elements.
Shape RandomShape(Random& random, int64_t elements);
// `shape` with some sizes set to 1 and some of the first axes left out.
Shape RandomBroadcast(Random& random, Shape shape);

// Every bit random: for floats that includes NaN, infinities and subnormals.
Tensor RandomBits(Random& random, TensorSpec spec);
// Random bits, of which many are small numbers, powers of two and the type's extremes, so that
// there are ties and products that do not saturate.
Tensor RandomAwkward(Random& random, const TensorSpec& spec);
// Standard normal values of a float type.
Tensor RandomNormal(Random& random, TensorSpec spec);

// Equal specs and equal bits, except that any NaN equals any other. Names the first difference.
testing::AssertionResult SameTensor(const Tensor& actual, const Tensor& expected);

template <typename T>
std::vector<T> ValuesOf(const Tensor& tensor) {
  return {tensor.As<T>().begin(), tensor.As<T>().end()};
}

}  // namespace clserve
