// Brute force for a limit that is known in advance. A screen lists the points that may be within
// it, or else all are candidates, and each candidate is measured by the exact rule.

#include "kernels/knn/shuffle.h"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/exact_sum.cl"
#include "knn/radius/sink.cl"
#include "primitives/elements.cl"

#if GPU_SHAPE
#include "knn/batch_sums.cl"
#endif

// Empties the lists of a pass of `count` queries, from `first_query` on, and sets their bounds
// and thresholds.
kernel void OpenLists(SINK_PARAMETERS, Tolerance tolerance, global Progress* progress,
                      uint first_query, uint count) {
  const Sink sink = SINK;
  FOR_EACH_ELEMENT(i, count) {
    const double limit = OuterLimit(&sink, first_query + i);
    progress[i].threshold = ThresholdFor(tolerance, progress + i, limit);
    progress[i].bound = limit;
    progress[i].listed = 0;
  }
}

// Adds the sizes of a pass's lists to `sizes`. A list that has overflowed counts at the size that
// it would have had.
kernel void SizeLists(global const Progress* progress, uint count, global ListSizes* sizes) {
  ulong total = 0;
  uint longest = 0;
  FOR_EACH_ELEMENT(i, count) {
    total += progress[i].listed;
    longest = max(longest, progress[i].listed);
  }
  atom_add(&sizes->total, total);
  atomic_max(&sizes->longest, longest);
}

// A work-group measures one `share` of one query's candidates. Those are in its list, of up to
// `length` positions, or if `lists` is null they are the `length` rows from `first_row` on.
// Neighbouring work-groups take the same part of different queries, so a scan reads it from a
// cache.
kernel void MeasureWithin(SINK_PARAMETERS, global const Coordinate* queries,
                          global const Point* points, uint point_count, uint d, uint first_query,
                          uint query_count, global const Progress* progress,
                          global const uint* lists, uint first_row, uint length, uint share) {
  Sink sink = SINK;
  const uint in_pass = (uint)get_group_id(0) % query_count;
  const uint query = first_query + in_pass;
  const uint count = lists ? progress[in_pass].listed : length;
  const uint begin = (uint)get_group_id(0) / query_count * share;
  const real limit = OuterLimit(&sink, query);
  const uint end = min(begin + share, count);
  global const Coordinate* coordinates = queries + (ulong)query * d;
#define CANDIDATE(i) \
  (lists ? ShuffledRow(lists[(ulong)in_pass * length + (i)], point_count) : first_row + (i))
#if GPU_SHAPE
  local uint batch[kMeasuringGroup];
  local real quarters[4 * kMeasuringGroup];
  uint next = begin;
  do {
    const uint i = next + get_local_id(0);
    const uint row = i < end ? CANDIDATE(i) : NO_ROW;
    const real sum = SumOfBatch(coordinates, points, d, row, batch, quarters);
    if (i < end && sum <= limit) TakePair(&sink, query, row, sum, false);
    next += kMeasuringGroup;
  } while (next < end);
#else
  for (uint i = begin; i < end; ++i) {
    const uint row = CANDIDATE(i);
    const real sum = ExactSum(coordinates, points + (ulong)row * d, d);
    if (sum <= limit) TakePair(&sink, query, row, sum, get_num_groups(0) == query_count);
  }
#endif
}
