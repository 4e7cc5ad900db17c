// One pass of a reduction. server/ops/reduce/passes.cc plans it, and cpu.cl and gpu.cl run it.
//
// The input is a number of slabs, each of `length` consecutive elements. A slab is read as rows of
// `width` elements, of which the last may be short, and every `rows` of them are a segment. Each
// column of a segment is combined from top to bottom, and gives one output.
//
// With FOLDED_COLUMNS, which is then the width, a segment gives only one output: its columns are
// combined in neighbouring pairs, and those results again, until one is left.
//
// That fixes the order of every addition, however a device shares out the work.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::reduce)

// The most columns that a CPU combines at once. Their totals stay in its first-level cache.
enum { kCpuColumns = 4096 };

SHARED_STRUCT(Pass) {
  uint64_t length;
  uint64_t width;
  uint64_t rows;
  uint64_t segments_per_slab;
  // What each output of a float type is divided by: the count in the last pass of a mean, else 1.
  double divisor;
};

END_SHARED
