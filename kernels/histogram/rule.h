// How a value finds its slot. server/ops/histogram/rule.cc makes the rule, and rule.cl applies it.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::histogram)

// A histogram's slots are its bins, and then these.
enum { kBelow, kAbove, kNan, kUncountedSlots };

enum {
  // IntegerBins.
  kIntegerRule,
  // Edge i is i * step + low, and (edge - low) * scale is nearer to i than to any other integer.
  kUniformRule,
  // Any edges. The kernel descends their SearchTree.
  kTreeRule,
  // For 64-bit integers: edge i is least + i * (greatest - least) / bins, rounded up.
  kUniformIntegerRule,
};

SHARED_STRUCT(Rule) {
  uint32_t kind;
  uint32_t bins;

  // For kIntegerRule. The values of the type from `begin` up to `end` are in a bin, and their
  // distance from `offset` is right modulo 2^32. bins / range is whole + fraction / 2^64, rounded
  // up. The excess, times a distance below 2^32, is less than 1 / range, so it never reaches the
  // next bin.
  int64_t begin;
  int64_t end;
  uint32_t offset;
  uint32_t whole;
  uint64_t fraction;

  // For the others. The least and the greatest float64 from the first edge to the last.
  double low;
  double high;
  // The same in float32.
  float float_low;
  float float_high;
  // The same in the input's type, as bits, if that is a 64-bit integer.
  uint64_t least;
  uint64_t greatest;
  // The width of a bin, and its inverse.
  double step;
  double scale;
  // The last bin that a value can be in, and the slots of values under the least and over the
  // greatest. They are unusual only where edges lie outside a 64-bit integer type.
  uint32_t last_bin;
  uint32_t slot_under;
  uint32_t slot_over;
};

END_SHARED
