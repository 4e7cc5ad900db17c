#pragma once

#include <random>

#include "common/tensor.h"

namespace clserve::load {

using Random = std::mt19937_64;

// Uniform integers or standard normal floats, made on all cores. They depend on `random` alone.
Tensor RandomTensor(const TensorSpec& spec, Random& random);

}  // namespace clserve::load
