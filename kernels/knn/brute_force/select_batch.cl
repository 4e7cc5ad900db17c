// The selection on a CPU, for a round in one part and without lists, where all queries measure the
// same points. A work-item takes a batch of queries, one in each lane of its vectors, so neither
// the sums nor the sorting ever cross lanes.

#include "knn/brute_force/selection.cl"
#include "knn/load.cl"

// A batch fills two registers of AVX2, and its sums with this many points fill eight.
#define POINTS 4
#if REAL_BYTES == 4
#define BATCH 16
#define INTEGER int
#define ORDER_MAX INT_MAX
#else
#define BATCH 8
#define INTEGER long
#define ORDER_MAX LONG_MAX
#endif
typedef CONCAT(REAL, BATCH) Reals;
typedef CONCAT(INTEGER, BATCH) Integers;

// The row of a place that no point has filled. It is above every real row, also as a signed number.
#define VACANT INT_MAX
#define FOR_EACH_POINT(p) _Pragma("unroll") for (uint p = 0; p < POINTS; ++p)

// One neighbour of each query. Its sum is a number in the order of the sums, as in a Neighbour.
typedef struct {
  Integers orders;
  Integers rows;
} Place;

INLINE Place MakePlace(Reals sums, uint row) {
  const Integers bits = CONCAT(as_, CONCAT(INTEGER, BATCH))(SIGNED_SUMS ? sums + 0 : sums);
  return (Place){SIGNED_SUMS ? (bits < 0 ? bits ^ ORDER_MAX : bits) : bits, (Integers)row};
}

INLINE Neighbour NeighbourIn(local const Place* place, uint lane) {
  const INTEGER order = ((local const INTEGER*)&place->orders)[lane];
  const uint row = ((local const INTEGER*)&place->rows)[lane];
  return row == VACANT ? NoNeighbour()
                       : MakeNeighbour(CONCAT(as_, REAL)(FlipIfNegative(order)), row);
}

// A true comparison of vectors is -1.
INLINE Integers LanesPrecede(Place a, Place b) { return a.orders < b.orders - (a.rows < b.rows); }

INLINE Place ChooseLanes(Integers first, Place a, Place b) {
  return (Place){first ? a.orders : b.orders, first ? a.rows : b.rows};
}

// Points of another type are converted once for the whole batch, into local memory.
#if POINTS_ARE_REALS
typedef global const real* PointReals;

INLINE PointReals RealsOf(global const Point* point, uint d, local real* room) { return point; }
#else
typedef local const real* PointReals;

INLINE PointReals RealsOf(global const Point* point, uint d, local real* room) {
  uint j = 0;
  for (; j + 16 <= d; j += 16) vstore16(LoadSixteenPoints(point + j), 0, room + j);
  for (; j < d; ++j) room[j] = LoadPoint(point, j);
  return room;
}
#endif

#if TERM == DIFFERING_BITS
#include "knn/brute_force/batch_bits.cl"
#else
// One coordinate of the whole batch. Its parameters are those of any `query`, on the same axis.
#if HAS_PARAMETERS
typedef COORDINATES_OF(BATCH) BatchCoordinates;
#define OF_BATCH(values, query) ((BatchCoordinates){(values), (Reals)((query).half_box), (query).p})
#else
#define OF_BATCH(values, query) (values)
#endif

// The chain of every `stride`th coordinate from `first`, for each of the points.
INLINE void SumChain(local const Reals* batch, global const Coordinate* query, PointReals* points,
                     size_t first, size_t stride, size_t d, Reals* sums) {
  Reals chain[POINTS] = {0};
  for (size_t j = first; j < d; j += stride) {
    FOR_EACH_POINT(p)
    chain[p] = ADD_TERM(BATCH, chain[p], OF_BATCH(batch[j], query[j]), (Reals)points[p][j]);
  }
  FOR_EACH_POINT(p) sums[p] = chain[p];
}

// ExactSum of each query with each of the points.
INLINE void SumBatch(local const Reals* batch, global const Coordinate* query, PointReals* points,
                     uint d, Reals* sums) {
  if (d <= MAX_ONE_CHAIN) {
    SumChain(batch, query, points, 0, 1, d, sums);
    return;
  }
  Reals chains[CHAINS][POINTS];
  for (uint c = 0; c < CHAINS; ++c) SumChain(batch, query, points, c, CHAINS, d, chains[c]);
#define QUARTER(c) \
  FOLD_FOUR(BATCH, *query, chains[c][p], chains[c + 1][p], chains[c + 2][p], chains[c + 3][p])
  FOR_EACH_POINT(p)
  sums[p] = FOLD_FOUR(BATCH, *query, QUARTER(0), QUARTER(4), QUARTER(8), QUARTER(12));
#undef QUARTER
}
#endif

INLINE bool AnyLane(Integers mask) {
  const long4 four = as_long8(mask).lo | as_long8(mask).hi;
  return (four.x | four.y | four.z | four.w) != 0;
}

// Inserts `candidate` into each query's sorted best. Every neighbour that it precedes moves down
// one place.
INLINE void OfferToBatch(local Place* best, uint keep, Place candidate) {
  if (!AnyLane(candidate.orders <= best[keep - 1].orders)) return;
  Place handed = candidate;
  for (size_t i = 0; i < keep; ++i) {
    const Place held = best[i];
    const Integers yields = LanesPrecede(candidate, held);
    best[i] = ChooseLanes(yields, handed, held);
    handed = ChooseLanes(yields, held, candidate);
  }
}

// `batch` has room for d coordinates, `best` for `keep` places and `converted` for POINTS rows.
// Spare lanes repeat a query. It is never compiled with RESIDUALS.
kernel GROUP_OF(1) void SelectBatch(ROUND_PARAMETERS, global const Coordinate* queries,
                                    global const Point* points, local Reals* batch,
                                    local Place* best, local real* converted) {
  const Results results = RESULTS;
  const uint first = get_group_id(0) * BATCH;
  Reals bounds;
  for (uint lane = 0; lane < BATCH; ++lane) {
    const uint query = round.first_query + min(first + lane, round.queries - 1);
    global const Coordinate* values = queries + (ulong)query * round.d;
    for (size_t j = 0; j < round.d; ++j) ((local real*)(batch + j))[lane] = ROUNDED(values[j]);
    ((real*)&bounds)[lane] = LimitOf(round.limit, limits, query);
  }
  for (uint i = 0; i < round.keep; ++i) best[i] = MakePlace(bounds, VACANT);

  for (uint position = 0; position < round.end;) {
    // The next few eligible candidates. If there are too few, the first is repeated.
    uint row[POINTS];
    uint place[POINTS];
    uint taken = 0;
    for (; taken < POINTS && position < round.end; ++position) {
      row[taken] = CandidateRow(round, 0, position);
      place[taken] = PlaceOfCandidate(round, 0, position, row[taken]);
      taken += IsEligible(eligible, row[taken]);
    }
    if (taken == 0) break;
    PointReals point[POINTS];
    FOR_EACH_POINT(p) {
      const ulong start = (ulong)place[p < taken ? p : 0] * round.d;
      point[p] = RealsOf(points + start, round.d, converted + p * round.d);
    }
    Reals measured[POINTS];
    SumBatch(batch, queries, point, round.d, measured);
#if TERM == DIFFERING_BITS
    // Measuring is so cheap that it pays to dismiss all four at once. The first has the least row.
    const Reals least = min(min(measured[0], measured[1]), min(measured[2], measured[3]));
    if (!AnyLane(LanesPrecede(MakePlace(least, row[0]), best[round.keep - 1]))) continue;
#endif
    for (uint p = 0; p < taken; ++p) {
      OfferToBatch(best, round.keep, MakePlace(measured[p], row[p]));
    }
  }

  for (uint lane = 0; lane < min(round.queries - first, BATCH + 0u); ++lane) {
    for (uint i = 0; i < round.keep; ++i) {
      PutResult(round, results, first + lane, i, NeighbourIn(best + i, lane));
    }
  }
}
