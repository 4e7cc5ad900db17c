#pragma once

#include <utility>

#include "common/array_options.h"

namespace clserve::arithmetic {

// The numbers are those of OPERATOR in kernels/arithmetic/rule.cl.
enum class Operator { kMultiply, kAdd, kSubtract, kSubtractFrom };

// What to do with each pair of elements. A sum or a difference leaves the scale, the rounding and
// the zero points at their defaults.
struct Formula {
  // The formula that gives the same results when a and b change places.
  Formula Swapped() const {
    Formula swapped = *this;
    std::swap(swapped.options.a_zero, swapped.options.b_zero);
    if (op == Operator::kSubtract) swapped.op = Operator::kSubtractFrom;
    if (op == Operator::kSubtractFrom) swapped.op = Operator::kSubtract;
    return swapped;
  }

  Operator op;
  MultiplyOptions options;
};

}  // namespace clserve::arithmetic
