// The tensor cores' product of 16 queries by 16 points over one step, and a twin of it that runs
// anywhere. Lane 4 g + t of a warp holds eight margins: s0123 are those of points 2 t and 2 t + 1
// with query g, then with query g + 8; s4567 are the same for points 2 t + 8 and 2 t + 9.

#include "knn/filter_layout.cl"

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

// The twin is long, and would be slow to compile in every copy.
#define UNROLLED_ON_HARDWARE _Pragma("nounroll")

// Lanes cannot see each other's registers, so here a fragment stays where it is.
typedef global const uint* Fragment;

INLINE Fragment LoadFragment(global const uint4* lane_part) {
  return (Fragment)(lane_part - LaneOf());
}

INLINE margin MultiplyWords(global const uint* query, global const uint* point) {
#if CODE_IS_HALF
  const float2 products =
      vload_half2(0, (global const half*)query) * vload_half2(0, (global const half*)point);
  return products.x + products.y;
#else
  const int4 products = convert_int4(as_char4(*query)) * convert_int4(as_char4(*point));
  return products.x + products.y + products.z + products.w;
#endif
}

static margin8 AddProducts(margin8 margins, Fragment queries, Fragment points) {
  margin sums[8];
  vstore8(margins, 0, sums);
  for (uint i = 0; i < 8 * STEP_WORDS; ++i) {
    sums[i % 8] += MultiplyWords(queries + WordIndex(QueryOfMargin(i % 8), i / 8, 1, true),
                                 points + WordIndex(PointOfMargin(i % 8), i / 8, 1, false));
  }
  return vload8(0, sums);
}

#endif
