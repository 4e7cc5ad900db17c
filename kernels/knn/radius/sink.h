#pragma once

#include "kernels/shared.h"

// A weight is added up as several integers of this many bits each, so that the order of the
// additions changes nothing.
#define LIMB_BITS 30

BEGIN_SHARED(clserve::knn)

// The numbers among the SINK_PARAMETERS of sink.cl.
SHARED_STRUCT(SinkArguments) {
  // A power of two that brings every weight below 2^LIMB_BITS.
  double weight_scale;
  // The `first_row` of the points' RowNumbering, which gives positions.
  uint32_t first_position;
  uint32_t bins;
  // The tallies in each bin: 1, or as many as a weight has limbs.
  uint32_t limbs;
  uint32_t entry_capacity;
  uint32_t log_capacity;
  // The number that the log has for the first of the page's queries.
  uint32_t first_logged_query;
};

SHARED_STRUCT(LoggedPair) {
  double sum;
  uint32_t query;
  uint32_t position;
};

END_SHARED
