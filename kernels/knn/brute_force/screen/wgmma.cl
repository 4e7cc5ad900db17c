// Hopper's product of whole rows, by a "warpgroup" of four warps. Each warp holds a fragment of
// queries in registers, and all four share a block of points in local memory. A warp gets its
// products with each fragment of that block as mma.cl lays them out, so the portable version is
// mma.cl's.

#include "knn/brute_force/screen/stages.cl"
#include "knn/brute_force/screen/sweep.cl"

#ifdef NVIDIA_SM90A

// Unlike mma.sync, wgmma reads the points by itself, and so fixes which words a lane must have:
// lane 4 g + t needs words t and t + 4 of rows g and g + 8.
INLINE Fragment HoldQueries(global const uint4* fragment) {
  global const uint2* mine =
      (global const uint2*)fragment + WordOfQueries(LaneOf() / 4, LaneOf() % 4) / 2;
  return (uint4)(mine[0], mine[WordOfQueries(0, 4) / 2]);
}

// A descriptor tells wgmma where a step of a block is, in units of 16 bytes. Its low word has the
// address, and the distance to the tile with the next four words. Its high word has the distance to
// the tile with the next eight rows.
INLINE uint LowDescriptor(local const uint4* step) {
  return (LocalAddress(step) / 16 & 0x3FFF) | WordOfPoints(0, 4) / 4 << 16;
}
INLINE uint HighDescriptor(void) { return WordOfPoints(8, 0) / 4; }

#if CODE_IS_HALF
#define WGMMA "m64n64k16.f32.f16.f16"
// Neither side is negated, and the points are not transposed.
#define WGMMA_OPTIONS ", 1, 1, 0"
#elif CODE_IS_BITS
#define WGMMA "m64n64k256.s32.b1.b1.and.popc"
#define WGMMA_OPTIONS ""
#else
#define WGMMA "m64n64k32.s32.s8.s8"
#define WGMMA_OPTIONS ""
#endif

#define EIGHT_SUMS(s)                                                                  \
  "+" SUM((s)[0]), "+" SUM((s)[1]), "+" SUM((s)[2]), "+" SUM((s)[3]), "+" SUM((s)[4]), \
      "+" SUM((s)[5]), "+" SUM((s)[6]), "+" SUM((s)[7])
#define ALL_SUMS(s) EIGHT_SUMS(s), EIGHT_SUMS(s + 8), EIGHT_SUMS(s + 16), EIGHT_SUMS(s + 24)

// Starts a step whose products are added to the 32 `sums`, or else replace them.
INLINE void StartStep(score* sums, Fragment queries, uint low_descriptor, uint adds) {
  __asm__ volatile(
      "{.reg .b64 descriptor; mov.b64 descriptor, {%36, %37}; "
      ".reg .pred adds; setp.ne.b32 adds, %38, 0; " SM90A(
          "wgmma.mma_async.sync.aligned." WGMMA
          " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
          "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "
          "%30, %31}, {%32, %33, %34, %35}, descriptor, adds" WGMMA_OPTIONS) "}"
      : ALL_SUMS(sums)
      : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(low_descriptor),
        "r"(HighDescriptor()), "r"(adds));
}

// `queries` has a fragment for each step. The whole warpgroup must call it.
INLINE void MultiplyBlock(const Fragment* queries, local const uint4* block, score8* products) {
  score sums[8 * FRAGMENTS];
  const uint first_step = LowDescriptor(block);
  __asm__ volatile(SM90A("wgmma.fence.sync.aligned")::: "memory");
  UNROLLED for (uint s = 0; s < STEPS; ++s) {
    StartStep(sums, queries[s], first_step + s * STEP_LOADS, s > 0);
  }
  __asm__ volatile(SM90A("wgmma.commit_group.sync.aligned")::: "memory");
  // Naming the sums keeps the compiler from reading them before the wait.
  __asm__ volatile(SM90A("wgmma.wait_group.sync.aligned 0") : ALL_SUMS(sums)::"memory");
  UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
    const score* s = sums + 8 * p;
    products[p] = (score8)(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]);
  }
}

#else

INLINE Fragment HoldQueries(global const uint4* fragment) { return LoadQueries(fragment); }

static void MultiplyBlock(const Fragment* queries, global const uint4* block, score8* products) {
  for (uint p = 0; p < FRAGMENTS; ++p) {
    products[p] = 0;
    for (uint s = 0; s < STEPS; ++s) {
      const Fragment points = LoadPoints(block + s * STEP_LOADS + p * WARP);
      products[p] = AddProducts(products[p], queries[s], points);
    }
  }
}

#endif
