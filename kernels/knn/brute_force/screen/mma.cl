// The tensor cores' product of 16 queries by 16 points over one step, and a portable version that
// lets any device test the same layout. Lane 4 g + t of a warp holds eight margins: s0123 are those
// of points 2 t and 2 t + 1 with query g, then with query g + 8; s4567 are the same for points 2 t
// + 8 and 2 t + 9.

#include "knn/brute_force/screen/layout.cl"

INLINE uint LaneOf(void) { return get_local_id(0) % WARP; }
INLINE uint QueryOfMargin(uint index) { return LaneOf() / 4 + index / 2 % 2 * 8; }
INLINE uint PointOfMargin(uint index) { return LaneOf() % 4 * 2 + index % 2 + index / 4 * 8; }

#ifdef NVIDIA_PTX

#define UNROLLED_ON_HARDWARE _Pragma("unroll")

// This lane's part of a fragment.
typedef uint4 Fragment;

INLINE Fragment LoadFragment(global const uint4* lane_part) { return *lane_part; }

#if CODE_IS_HALF
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "f"
#else
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "r"
#endif

INLINE margin4 MultiplyEightPoints(margin4 margins, uint4 queries, uint2 points) {
  margin a, b, c, d;
  __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
                   : "=" SUM(a), "=" SUM(b), "=" SUM(c), "=" SUM(d)
                   : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(points.x),
                     "r"(points.y), SUM(margins.x), SUM(margins.y), SUM(margins.z), SUM(margins.w));
  return (margin4)(a, b, c, d);
}

INLINE margin8 AddProducts(margin8 margins, Fragment queries, Fragment points) {
  return (margin8)(MultiplyEightPoints(margins.lo, queries, points.lo),
                   MultiplyEightPoints(margins.hi, queries, points.hi));
}

#else

// The portable version is long, so unrolling loops around it would make builds slow.
#define UNROLLED_ON_HARDWARE _Pragma("nounroll")

// Lanes cannot see each other's registers, so here a fragment stays where it is.
typedef global const uint4* Fragment;

INLINE Fragment LoadFragment(global const uint4* lane_part) { return lane_part - LaneOf(); }

// The dot product of two words of a query with the same two words of a point.
INLINE margin SumOfProducts(uint2 query, uint2 point) {
#if CODE_IS_HALF
  const float4 four = vload_half4(0, (const half*)&query) * vload_half4(0, (const half*)&point);
#else
  const int8 eight = convert_int8(as_char8(query)) * convert_int8(as_char8(point));
  const int4 four = eight.lo + eight.hi;
#endif
  return four.x + four.y + four.z + four.w;
}

static margin8 AddProducts(margin8 margins, Fragment queries, Fragment points) {
  for (uint t = 0; t < 4; ++t) {
    const uint4 query = queries[4 * QueryOfMargin(0) + t];
    const uint4 left = points[4 * PointOfMargin(0) + t];
    const uint4 right = points[4 * PointOfMargin(1) + t];
    margins += (margin8)(SumOfProducts(query.even, left.lo), SumOfProducts(query.even, right.lo),
                         SumOfProducts(query.odd, left.lo), SumOfProducts(query.odd, right.lo),
                         SumOfProducts(query.even, left.hi), SumOfProducts(query.even, right.hi),
                         SumOfProducts(query.odd, left.hi), SumOfProducts(query.odd, right.hi));
  }
  return margins;
}

#endif
