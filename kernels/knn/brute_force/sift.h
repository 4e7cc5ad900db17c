#pragma once

#include "kernels/shared.h"

BEGIN_SHARED(clserve::knn)

// A work-group of sift.cl takes this many queries and points, and a work-item this many of the
// queries.
enum { kSiftedQueries = 64, kSiftedPoints = 128, kQueriesOfSiftingItem = 8 };

SHARED_STRUCT(SiftArguments) {
  // A point passes if its rough sum is at most `widening` times the bound plus `underflow`.
  double widening;
  double underflow;
  // The queries of the pass.
  uint32_t first_query;
  uint32_t queries;
  // The positions to sift.
  uint32_t begin;
  uint32_t end;
  uint32_t point_count;
  uint32_t d;
  // Of each query's list.
  uint32_t capacity;
  uint32_t padding;
};

END_SHARED
