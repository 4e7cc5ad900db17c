// The types and the arithmetic of a product, as docs/multiply.md defines them.
#pragma once

#include <cstdint>

#include "common/options.h"
#include "common/tensor.h"

namespace clserve::multiply {

// Checks the types and the scale, and returns the type of the product.
absl::StatusOr<DataType> ProductType(const TensorSpec& a, const TensorSpec& b,
                                     const MultiplyOptions& options);

// Mirrors Rule in kernels/multiply/rule.cl. Floats need only the scales.
struct Rule {
  // With a fixed-point number's 2^-q.
  double scale;
  // Products at least this far from zero saturate.
  int64_t product_limit;
  // scale = (whole + fraction / 2^32) / 2^shift, but for multiples of 2^32.
  uint32_t whole;
  uint32_t fraction;
  int32_t shift;
  Rounding rounding;
  int32_t saturates;
  // The range of the output type.
  int32_t lowest;
  int32_t highest;
  float single_scale;
};

struct Arithmetic {
  Rule rule;
  // EXACT and UNSCALED in kernels/multiply/rule.cl.
  DataType exact = DataType::kFloat32;
  bool unscaled = false;
};

// For a call that ProductType accepts.
Arithmetic ChooseArithmetic(DataType a, DataType b, const TensorSpec& output,
                            const MultiplyOptions& options);

}  // namespace clserve::multiply
