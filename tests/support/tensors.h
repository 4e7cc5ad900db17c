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

// Every bit random: for floats that includes NaN, infinities and subnormals.
Tensor RandomBits(Random& random, TensorSpec spec);
// Standard normal values of a float type.
Tensor RandomNormal(Random& random, TensorSpec spec);

// Equal specs and equal bits, except that any NaN equals any other. Names the first difference.
testing::AssertionResult SameTensor(const Tensor& actual, const Tensor& expected);

template <typename T>
std::vector<T> ValuesOf(const Tensor& tensor) {
  return {tensor.As<T>().begin(), tensor.As<T>().end()};
}

}  // namespace clserve
