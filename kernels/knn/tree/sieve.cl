// The Sieve of wide_walk.cl for a tree of short rows, whose DIMS coordinates give only a lower
// bound on a distance. The walk skips the boxes and points whose short sums are beyond its "reach".
// The other points wait until there are enough to read from memory together. Then their full rows
// are measured by the exact rule, and the reach tightens. docs/internals/kd-tree.md has the proof.

#include "knn/exact_sum.cl"

#if GPU_SHAPE
#include "knn/batch_sums.cl"
#define SIEVE_SPACE local
#else
#define SIEVE_SPACE private
#endif

// Waiting points are measured once there are this many. With more, the reach is out of date for
// longer. With fewer, a walk waits for memory more often.
#define ENOUGH_WAITING (LANES / 2)

// Covers the relative errors of the exact rule, of a short sum, and of computing the reach.
#define ROUNDING_ALLOWANCE 0x1p-15
// Covers all that underflow can add to a distance.
#if REAL_BYTES == 4
#define UNDERFLOW_ALLOWANCE 0x1p-55f
#else
#define UNDERFLOW_ALLOWANCE 0x1p-503
#endif

typedef struct {
  // On a GPU these are positions in the tree, so that a walk need not wait for their rows.
  uint waiting[ENOUGH_WAITING + LANES];
#if GPU_SHAPE
  // For SumOfBatch.
  uint batch[LANES];
  real quarters[4 * LANES];
#endif
} SieveMemory;

typedef struct {
  global const real* short_query;
  global const Coordinate* query;
  global const Point* full_rows;
  uint d;
  uint visits_per_row;
  // A point at a distance of D has a short row within stretch * D + slack of the query's.
  real stretch;
  real slack;
  // Only what precedes this by its short sum can be among the best.
  Neighbour reach;
  SIEVE_SPACE SieveMemory* memory;
  // How many points wait now.
  uint waiting;
  // The visits that count for the full rows measured so far.
  uint visits;
} Sieve;

INLINE Coordinate QueryInTree(const Sieve* sieve, uint axis) {
#if RESIDUALS
  return (Coordinate)(sieve->short_query[axis], 0);
#else
  return sieve->short_query[axis];
#endif
}

INLINE Neighbour ReachOf(const Sieve* sieve, const Shortlist* best) { return sieve->reach; }

// The length of what rounding to the search type took from a query, before it was shortened.
INLINE real LengthOfResiduals(global const Coordinate* query, uint d) {
#if RESIDUALS
  double squares = 0;
  for (uint j = 0; j < d; ++j) squares = fma(query[j].odd, query[j].odd, squares);
  return sqrt(squares);
#else
  return 0;
#endif
}

INLINE void SetReach(Sieve* sieve, const Shortlist* best) {
  const real distance = sieve->stretch * sqrt(SumOf(best->worst)) + sieve->slack;
  sieve->reach = MakeNeighbour(distance * distance, NO_ROW);
}

INLINE Sieve StartSieve(SIEVE_PARAMETERS, global const Coordinate* queries, size_t number,
                        SIEVE_SPACE SieveMemory* memory, const Shortlist* best) {
  global const Coordinate* query = queries + number * d;
  global const real* short_query = short_queries + number * DIMS;
  real squares = 0;
  for (uint axis = 0; axis < DIMS; ++axis) {
    squares = fma(short_query[axis], short_query[axis], squares);
  }
  const real stretch = (real)(1 + ROUNDING_ALLOWANCE) + axes_error;
  const real slack = stretch * LengthOfResiduals(query, d) + 2.01f * axes_error * sqrt(squares) +
                     UNDERFLOW_ALLOWANCE;
  Sieve sieve = {short_query,    query,   full_rows, d,
                 visits_per_row, stretch, slack,     .memory = memory};
  SetReach(&sieve, best);
  return sieve;
}

// Each shape has these two. `rows` are those of the whole tree.
//
//   Sift            looks at the lanes in `bits` of the block at position `start`, and adds the
//                   eligible points within reach to those that wait
//   MeasureWaiting  offers up to LANES of the waiting points to `best`, and returns their number
#if GPU_SHAPE
INLINE void Sift(Sieve* sieve, Shortlist* best, Lanes short_sum, global const uint* rows,
                 global const uint* eligible, uint start, uint bits) {
  const uint position = start + MyLane();
  const bool near = short_sum <= SumOf(sieve->reach) && bits >> MyLane() & 1 &&
                    MAY_BE_NEIGHBOUR(eligible, rows[position]);
  const uint votes = TeamBallot(near, best->exchange);
  if (near) sieve->memory->waiting[sieve->waiting + VotesBefore(votes)] = position;
  sieve->waiting += popcount(votes);
}

INLINE uint MeasureWaiting(Sieve* sieve, Shortlist* best, global const uint* rows) {
  const uint count = min(sieve->waiting, (uint)LANES);
  sieve->waiting -= count;
  barrier(CLK_LOCAL_MEM_FENCE);
  const bool has_point = MyLane() < count;
  const uint row = has_point ? rows[sieve->memory->waiting[sieve->waiting + MyLane()]] : NO_ROW;
  const real sum = SumOfBatch(sieve->query, sieve->full_rows, sieve->d, row, sieve->memory->batch,
                              sieve->memory->quarters);
  Consider(best, MakeNeighbour(sum, row), has_point);
  return count;
}
#else
#define CACHE_LINE 64

INLINE void Sift(Sieve* sieve, Shortlist* best, Lanes short_sums, global const uint* rows,
                 global const uint* eligible, uint start, uint bits) {
  for (bits &= LanesWithin(short_sums, SumOf(sieve->reach)); bits != 0; bits &= bits - 1) {
    const uint row = rows[start + HighestBit(bits & -bits)];
    if (!MAY_BE_NEIGHBOUR(eligible, row)) continue;
    sieve->memory->waiting[sieve->waiting++] = row;
#ifdef __AVX2__
    const size_t first = (size_t)(sieve->full_rows + (size_t)row * sieve->d);
    const size_t end = first + sieve->d * sizeof(Point);
    for (size_t line = first & -CACHE_LINE; line < end; line += CACHE_LINE) {
      __builtin_prefetch((const char*)line);
    }
#endif
  }
}

INLINE uint MeasureWaiting(Sieve* sieve, Shortlist* best, global const uint* rows) {
  const uint count = min(sieve->waiting, (uint)LANES);
  sieve->waiting -= count;
  for (uint i = 0; i < count; ++i) {
    const uint row = sieve->memory->waiting[sieve->waiting + i];
    const real sum = ExactSum(sieve->query, sieve->full_rows + (size_t)row * sieve->d, sieve->d);
    if (sum <= SumOf(best->worst)) Consider(best, MakeNeighbour(sum, row));
  }
  return count;
}
#endif

INLINE uint FlushSieve(Sieve* sieve, Shortlist* best, global const uint* rows) {
  const uint visits = MeasureWaiting(sieve, best, rows) * sieve->visits_per_row;
  sieve->visits += visits;
  return visits;
}

INLINE uint TakeBlock(Sieve* sieve, Shortlist* best, Lanes short_sums, global const uint* rows,
                      global const uint* eligible, uint start, uint bits) {
  Sift(sieve, best, short_sums, rows, eligible, start, bits);
  if (sieve->waiting < ENOUGH_WAITING) return 0;
  const uint visits = FlushSieve(sieve, best, rows);
#if GPU_SHAPE
  CutIfFull(best);
#endif
  SetReach(sieve, best);
  return visits;
}
