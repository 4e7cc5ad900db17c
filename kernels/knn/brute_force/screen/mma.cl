// The tensor cores' product of 16 queries by 16 points over one step, and a portable version that
// lets any device test the same layout. Lane 4 g + t of a warp holds eight scores: s0123 are those
// of points 2 t and 2 t + 1 with query g, then with query g + 8; s4567 are the same for points
// 2 t + 8 and 2 t + 9.

#include "knn/brute_force/screen/layout.cl"

INLINE uint LaneOf(void) { return get_local_id(0) % WARP; }
INLINE uint FirstQueryOfLane(void) { return LaneOf() / 4; }
INLINE uint FirstPointOfLane(void) { return LaneOf() % 4 * 2; }

// The number of the highest bit that is set.
INLINE uint HighestBit(uint bits) { return 31 - clz(bits); }

// A lane gets a query's scores with 16 points of a block, four from each fragment. Their numbers
// within the lane are called columns. This is how far a column's point is from the lane's first.
#define COLUMNS 16
INLINE uint PointOfColumn(uint column) { return column / 2 * 8 + column % 2; }

// The offsets that belong to this lane's eight scores, given those of a fragment's 16 points as
// pairs in any address space.
#define OFFSETS_OF_LANE(pairs) \
  ((score4)((pairs)[LaneOf() % 4], (pairs)[LaneOf() % 4 + 4]).s01012323)

#ifdef NVIDIA_PTX

#define UNROLLED_ON_HARDWARE _Pragma("unroll")

// Whether any lane of the warp says so. All must call it, and all then take the same branch.
INLINE bool AnyLane(bool mine) {
  uint any;
  __asm__ volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p;}"
      : "=r"(any)
      : "r"((uint)mine));
  return any;
}

// How many lanes work in step and can wait for each other, and this one's number among them.
#define LANES_IN_STEP WARP
INLINE uint RankOfLane(void) { return LaneOf(); }

// A bit for each of those lanes that says so. All must call it.
INLINE uint LanesThat(bool mine) {
  uint lanes;
  __asm__ volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1;}"
                   : "=r"(lanes)
                   : "r"((uint)mine));
  return lanes;
}

// Waits for the other lanes, and for what they have written to local memory.
INLINE void AwaitLanes(void) { __asm__ volatile("bar.warp.sync -1;" ::: "memory"); }

// This lane's part of a fragment.
typedef uint4 Fragment;

INLINE Fragment LoadQueries(global const uint4* fragment) { return fragment[LaneOf()]; }

INLINE Fragment LoadPoints(global const uint4* fragment) {
  global const uint2* mine =
      (global const uint2*)fragment + WordOfPoints(LaneOf() / 4, LaneOf() % 4 * 2) / 2;
  return (uint4)(mine[0], mine[WordOfPoints(8, 0) / 2]);
}

#if CODE_IS_HALF
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "f"
#elif CODE_IS_BITS
#define MMA "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc"
#define SUM "r"
#else
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "r"
#endif

INLINE score4 MultiplyEightPoints(score4 scores, uint4 queries, uint2 points) {
  score a, b, c, d;
  __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
                   : "=" SUM(a), "=" SUM(b), "=" SUM(c), "=" SUM(d)
                   : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(points.x),
                     "r"(points.y), SUM(scores.x), SUM(scores.y), SUM(scores.z), SUM(scores.w));
  return (score4)(a, b, c, d);
}

INLINE score8 AddProducts(score8 scores, Fragment queries, Fragment points) {
  return (score8)(MultiplyEightPoints(scores.lo, queries, points.lo),
                  MultiplyEightPoints(scores.hi, queries, points.hi));
}

#else

// The portable version is long, so unrolling loops around it would make builds slow.
#define UNROLLED_ON_HARDWARE _Pragma("nounroll")

// A lane has nothing to do in the branches that only others need, so here it speaks for itself.
#define LANES_IN_STEP 1
INLINE uint RankOfLane(void) { return 0; }
INLINE bool AnyLane(bool mine) { return mine; }
INLINE uint LanesThat(bool mine) { return mine; }
INLINE void AwaitLanes(void) {}

// Lanes cannot see each other's registers, so here a fragment stays where it is.
typedef global const uint4* Fragment;

INLINE Fragment LoadQueries(global const uint4* fragment) { return fragment; }
INLINE Fragment LoadPoints(global const uint4* fragment) { return fragment; }

// Words `word` and `word` + 1 of a row in a fragment of points.
INLINE uint2 TwoWordsOfPoint(global const uint4* fragment, uint row, uint word) {
  return ((global const uint2*)fragment)[WordOfPoints(row, word) / 2];
}

// The dot product of two words of a query with the same two words of a point.
INLINE score SumOfProducts(uint2 query, uint2 point) {
#if CODE_IS_HALF
  const float4 four = vload_half4(0, (const half*)&query) * vload_half4(0, (const half*)&point);
#elif CODE_IS_BITS
  const int4 four = (int4)(as_int2(popcount(query & point)), 0, 0);
#else
  const int8 eight = convert_int8(as_char8(query)) * convert_int8(as_char8(point));
  const int4 four = eight.lo + eight.hi;
#endif
  return four.x + four.y + four.z + four.w;
}

static score8 AddProducts(score8 scores, Fragment queries, Fragment points) {
  for (uint word = 0; word < STEP_WORDS; word += 2) {
    const uint4 query = queries[WordOfQueries(FirstQueryOfLane(), word) / 4];
#define WITH(rows, point) \
  SumOfProducts(query.rows, TwoWordsOfPoint(points, FirstPointOfLane() + point, word))
    scores += (score8)(WITH(even, 0), WITH(even, 1), WITH(odd, 0), WITH(odd, 1), WITH(even, 8),
                       WITH(even, 9), WITH(odd, 8), WITH(odd, 9));
#undef WITH
  }
  return scores;
}

#endif
