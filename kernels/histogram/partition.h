// How a box of the input is divided among work-groups. server/ops/histogram/plan.cc decides it.
//
// A band is up to `width` histograms that lie side by side on the innermost kept axis. Its
// elements are spans of `length` consecutive elements, and position p of a span belongs to the
// band's histogram p / run % width. Laid end to end, the spans are cut into parts of `share`
// elements. A work-group counts one part of one band, for one window of the counters. On a GPU the
// groups of a band mostly take its vectors in rotation instead (walk_gpu.cl).
//
// For example, [height, width, 3] with a histogram for each channel is one band of width 3, with a
// run of 1 and a single span. A box has at most 2^30 elements, so that all of this fits 32 bits.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::histogram)

// A number from 1 to 2^31 that kernels divide by (divisor.cl). With its implied 33rd bit,
// `multiplier` is the first integer above 2^(32 + shift) / value, after Granlund and Montgomery.
SHARED_STRUCT(Divisor) {
  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;
};

// A tensor has up to eight axes, and no two neighbours among a box's are both summed over.
enum { kMaxBandAxes = 8, kMaxSpanAxes = 4 };

// How far apart the neighbours along an axis are, in the input and among the histograms.
SHARED_STRUCT(WalkedAxis) {
  Divisor size;
  uint32_t stride;
  uint32_t histogram_stride;
};

// Where a work-group keeps its counters: see counters.cl.
enum { kAllEntries, kWindow, kCache };

SHARED_STRUCT(Partition) {
  // Innermost first. The first band axis steps by whole bands.
  WalkedAxis band_axes[kMaxBandAxes];
  WalkedAxis span_axes[kMaxSpanAxes];
  uint32_t band_rank;
  uint32_t span_rank;
  Divisor bands;
  // The size of the innermost kept axis, and how far apart its histograms are in the output.
  uint32_t across;
  uint32_t histogram_stride;
  uint32_t width;
  uint32_t run;
  // The elements after which the band's histograms repeat, and 2^32 / cycle rounded up.
  Divisor cycle;
  uint32_t cycle_step;
  Divisor length;
  // Spans times `length`.
  uint32_t extent;
  uint32_t share;
  Divisor parts;
  // GPU shape: how many work-items read a long span, and how many vectors a short one can touch.
  uint32_t readers;
  Divisor vectors;
  // The layout of the counters: see counters.cl.
  Divisor pitch;
  uint32_t copies;
  Divisor windows;
  uint32_t window_size;
  uint32_t cache_size;
  // The words between the counters of two groups; 0 in local memory.
  uint32_t group_stride;
};

// Whether and how the launch that counts also sets the outputs to zero: see clearing.cl.
SHARED_STRUCT(Clearing) {
  // 0 if the outputs are clear already.
  uint32_t needed;
  // The number of slots in one histogram.
  Divisor slots;
  // A number that no signal has ever held.
  uint64_t token;
};

END_SHARED
