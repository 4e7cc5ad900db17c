// The scale, zero points, rounding and overflow of one call, as server/ops/arithmetic/rule.cc
// prepares them for the arithmetic in rule.cl.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::arithmetic)

enum { kFractionDigits = 4 };

SHARED_STRUCT(Rule) {
  // The scale in each float type. For two integers these include a fixed-point number's 2^-q, and
  // the one that METHOD uses is proved to give the same results as the true scale.
  double scale;
  float single_scale;
  // A Rounding.
  int32_t rounding;
  int32_t saturates;
  // Whether a product times the scale needs no rounding in the float type that works it out.
  int32_t is_exact;
  // With SNAPS_TO_TIES, adding this and taking it away again rounds a scaled product just enough to
  // remove the scale's error from a tie, and too little to make a tie of anything else.
  double snap;

  // For BY_LONG. Products at least this far from zero saturate.
  uint64_t product_limit;
  // The scale's whole part, and its first `digits` digits after the point in base 2^32.
  uint32_t whole;
  uint32_t fraction[kFractionDigits];
  int32_t digits;
  // Whether those digits were rounded up. The excess then never reaches a result's first digit
  // after the point, and its later digits mean nothing.
  int32_t is_rounded;

  int32_t a_zero;
  int32_t b_zero;
  int32_t output_zero;
};

END_SHARED
