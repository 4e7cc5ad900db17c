// What the screen and the selection share. Each query of a pass has a Progress and a list of the
// positions that passed its threshold; the lists form a [queries, capacity] array. If the rounds
// defer candidates, a second such array has the bits of their scores.
//
// A single sweep lists one or two points for each of very many queries, and scattering those over
// memory is slow. So with SWEPT_ONCE the lists are a [capacity, queries] array, and a Progress has
// no padding.
#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

SHARED_STRUCT(Progress) {
  // No point with a larger sum is kept. -INFINITY once the query's list has overflowed.
  double bound;
  // Every point within `bound` scores at least this: the bits of a float, or an int.
  uint32_t threshold;
  // Positions offered to the list. It has overflowed if they exceed its capacity.
  uint32_t listed;
  // This many at the start of the list are not measured in this round, and stay for the next.
  uint32_t deferred;
  // How many positions have left the list, whether they were measured or dropped.
  uint32_t retired;
  // If the listed points are fetched from the host, where the first is among the fetched rows.
  uint32_t first_fetched;
  // How far rounding moved the query.
  float shift;
  // For distances, the length of the encoded query; for inner products, what it was scaled by; and
  // for bits, how many are set.
  double size;
#ifndef SWEPT_ONCE
  // Gives each Progress its own cache line of 128 bytes, since a GPU runs the atomics on one line
  // one after another.
  uint32_t padding[22];
#endif
};

END_SHARED

// Thresholds that no finite score reaches.
#define CLOSED_FLOAT FLT_MAX
#define CLOSED_INTEGER ((1 << 30) - 1)
// The range of the other integer thresholds. Every score reaches the first, and no difference
// of a score and a threshold overflows.
#define OPEN_INTEGER (-(1 << 30))
#define HIGHEST_INTEGER (1 << 28)
