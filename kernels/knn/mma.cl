// The tensor cores' product of 16 queries by 16 points over 16 coordinates, and a twin of it that
// runs anywhere. Lane 4 g + t of a warp holds eight margins: s0123 are those of points 2 t and
// 2 t + 1 with query g, then with query g + 8; s4567 are the same for points 2 t + 8 and 2 t + 9.

#include "knn/filter_layout.cl"

INLINE uint LaneOf(void) { return get_local_id(0) % WARP; }
INLINE uint QueryOfMargin(uint margin) { return LaneOf() / 4 + margin / 2 % 2 * 8; }
INLINE uint PointOfMargin(uint margin) { return LaneOf() % 4 * 2 + margin % 2 + margin / 4 * 8; }

#ifdef NVIDIA_PTX

#define UNROLLED_ON_HARDWARE _Pragma("unroll")

// This lane's part of a fragment.
typedef uint4 Fragment;

INLINE Fragment LoadFragment(global const uint4* lane_part) { return *lane_part; }

INLINE float4 MultiplyEightPoints(float4 margins, uint4 queries, uint2 points) {
  float a, b, c, d;
  __asm__ volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
      : "=f"(a), "=f"(b), "=f"(c), "=f"(d)
      : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(points.x),
        "r"(points.y), "f"(margins.x), "f"(margins.y), "f"(margins.z), "f"(margins.w));
  return (float4)(a, b, c, d);
}

INLINE float8 AddProducts(float8 margins, Fragment queries, Fragment points) {
  return (float8)(MultiplyEightPoints(margins.lo, queries, points.lo),
                  MultiplyEightPoints(margins.hi, queries, points.hi));
}

#else

// The twin is long, and would be slow to compile in every copy.
#define UNROLLED_ON_HARDWARE _Pragma("nounroll")

// Lanes cannot see each other's registers, so here a fragment stays where it is.
typedef global const uint4* Fragment;

INLINE Fragment LoadFragment(global const uint4* lane_part) { return lane_part - LaneOf(); }

static float8 AddProducts(float8 margins, Fragment queries, Fragment points) {
  for (uint t = 0; t < 4; ++t) {
    const float8 query = vload_half8(LaneOf() / 4 * 4 + t, (global const half*)queries);
    const float8 even = vload_half8(PointOfMargin(0) * 4 + t, (global const half*)points);
    const float8 odd = vload_half8(PointOfMargin(1) * 4 + t, (global const half*)points);
    const float4 upper = query.s0145;
    const float4 lower = query.s2367;
    margins +=
        (float8)(dot(upper, even.lo), dot(upper, odd.lo), dot(lower, even.lo), dot(lower, odd.lo),
                 dot(upper, even.hi), dot(upper, odd.hi), dot(lower, even.hi), dot(lower, odd.hi));
  }
  return margins;
}

#endif
