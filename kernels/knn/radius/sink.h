#pragma once

#include "kernels/shared.h"

// A weight is added up as several integers, its limbs, of this many bits each. So the order of the
// additions changes nothing.
#define LIMB_BITS 30
// Bits below 2^-120 of the largest weight need another pass; see Weights::Remainders.
#define MAX_LIMBS 4

// The size of a block in offsets.cl.
#define RUNS_IN_BLOCK 128

BEGIN_SHARED(clserve::knn)

// The size of a GPU's work-group in measure.cl.
enum { kMeasuringGroup = 64 };
// The size of a work-group of a solo walk, and the slots that each query has in notes.cl.
enum { kNotingGroup = 32, kNotesPerQuery = 25 };

// The numbers among the SINK_PARAMETERS of sink.cl.
SHARED_STRUCT(SinkArguments) {
  // A power of two that brings every weight below 2^LIMB_BITS.
  double weight_scale;
  // While lists are filled, a query's tally is a place in the whole result. This is the place of
  // the first of `entries` or `positions`, which have room for `entry_capacity`.
  uint64_t first_entry;
  uint64_t entry_capacity;
  // The `first_row` of the points' RowNumbering, which gives positions.
  uint32_t first_position;
  uint32_t bins;
  // The tallies in each bin: 1, or as many as a weight has limbs.
  uint32_t limbs;
  // Queries whose numbers differ only in these bits share their tallies. 0 in the CPU shape.
  uint32_t ignored_query_bits;
  uint32_t log_capacity;
  // The log numbers queries over the whole call. This is the number of the page's first query.
  uint32_t first_logged_query;
};

// Every weight is below 2^high, and a multiple of 2^low.
SHARED_STRUCT(WeightSpan) {
  int32_t high;
  int32_t low;
};

SHARED_STRUCT(LoggedPair) {
  double sum;
  uint32_t query;
  uint32_t position;
};

// The sizes of some queries' lists.
SHARED_STRUCT(ListSizes) {
  uint64_t total;
  uint32_t longest;
  uint32_t padding;
};

// A GPU sorts a long list with several work-groups. This tells one of them what to do.
SHARED_STRUCT(SortingShare) {
  // The list, among the page's entries.
  uint32_t begin;
  uint32_t size;
  // Which of the list's groups this is, and how many it has.
  uint32_t group;
  uint32_t groups;
};

END_SHARED
