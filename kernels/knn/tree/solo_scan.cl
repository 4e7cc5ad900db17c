// How a solo walk takes the candidates of a leaf into its best neighbours.
//
// A warp pays for an insertion whenever one of its work-items makes one, so they all insert at the
// same time. With a BATCH of 0 they insert one by one, after each run of points. Otherwise
// candidates wait in local memory until some work-item has a whole batch.
//
//   ScanRun        Takes the candidates among the first run of `rest`. If there is no room for them
//                  it returns false, and must be called again after an urgent InsertPending.
//   InsertPending  Must be called by the whole warp. Returns whether `best` may have changed since
//                  the last call.

#include "knn/tree/near_points.cl"
#include "knn/tree/solo_best.cl"

// How many points are compared at a time.
#define RUN 16

// The candidates that wait, SOLO_GROUP apart. There is room for PENDING and one more.
typedef struct {
  local real* sums;
  local uint* rows;
  uint count;
} Pending;

// Whether any work-item of the warp votes yes; all must call it. It only keeps them in step, so
// where there is no way to ask the others, each goes by its own vote.
INLINE bool AnyInWarp(bool vote) {
  uint any = vote;
#ifdef NVIDIA_SM80
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.any.pred p, p, 0xffffffff; "
      "selp.u32 %0, 1, 0, p; }"
      : "+r"(any));
#endif
  return any;
}

#if BATCH
INLINE bool ScanRun(Range rest, const Coordinate* query, global const real* points,
                    global const uint* rows, global const uint* eligible, Pending* pending,
                    const Neighbour* best) {
  const uint start = rest.begin / RUN * RUN;
  uint run_rows[RUN];
#pragma unroll
  for (uint i = 0; i < RUN; i += 4) {
    const uint4 four = *(global const uint4*)(rows + start + i);
    run_rows[i] = four.x;
    run_rows[i + 1] = four.y;
    run_rows[i + 2] = four.z;
    run_rows[i + 3] = four.w;
  }
  real sums[RUN];
  uint bits =
      MeasurePoints(query, points, start, RUN, SumOf(best[0]), sums) & BitsWithin(rest, start, RUN);
#pragma unroll
  for (uint i = 0; i < RUN; ++i) {
    if (bits >> i & 1 && !MAY_BE_NEIGHBOUR(eligible, run_rows[i])) bits ^= 1u << i;
  }
  const bool fits = pending->count + popcount(bits) <= PENDING;
  if (!fits) bits = 0;
  // Each point is written, and the next overwrites it unless it is a candidate.
  uint end = pending->count * SOLO_GROUP;
#pragma unroll
  for (uint i = 0; i < RUN; ++i) {
    pending->sums[end] = sums[i];
    pending->rows[end] = run_rows[i];
    if (bits >> i & 1) end += SOLO_GROUP;
  }
  pending->count = end / SOLO_GROUP;
  return fits;
}

// Inserts batches until no work-item has a whole one. One that is `urgent` is left with none.
INLINE bool InsertPending(Pending* pending, bool urgent, Neighbour* best) {
  if (!AnyInWarp(urgent || pending->count >= BATCH)) return false;
  do {
    const uint taken = min(pending->count, (uint)BATCH);
    pending->count -= taken;
    Neighbour batch[BATCH];
#pragma unroll
    for (uint i = 0; i < BATCH; ++i) {
      const uint place = (pending->count + i) * SOLO_GROUP;
      batch[i] = MakeNeighbour(INFINITY, NO_ROW);
      if (i < taken) batch[i] = MakeNeighbour(pending->sums[place], pending->rows[place]);
    }
    InsertBatch(best, batch);
  } while (AnyInWarp(pending->count >= BATCH));
  return true;
}
#else
INLINE bool ScanRun(Range rest, const Coordinate* query, global const real* points,
                    global const uint* rows, global const uint* eligible, Pending* pending,
                    Neighbour* best) {
  const uint start = rest.begin / RUN * RUN;
  uint bits = BitsOfNear(query, points, start, RUN, SumOf(best[0])) & BitsWithin(rest, start, RUN);
  while (bits != 0) {
    const uint bit = HighestBit(bits);
    bits ^= 1u << bit;
    if (!MAY_BE_NEIGHBOUR(eligible, rows[start + bit])) continue;
    Insert(best, MakeNeighbour(SumOfPoint(query, points, start + bit), rows[start + bit]));
  }
  return true;
}

INLINE bool InsertPending(Pending* pending, bool urgent, Neighbour* best) { return true; }
#endif
