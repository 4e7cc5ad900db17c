// Brings a slice of the points, with their offsets, through local memory for a whole work-group. It
// comes in "stages" of STAGE_BLOCKS blocks, into a ring of RING_STAGES places. Hopper's copy engine
// fills the places ahead of their use, and each warp moves on at its own pace.
//
// The portable version reads each stage where it lies in global memory.

#include "knn/brute_force/screen/mma.cl"

#define BLOCK_LOADS (STEPS * STEP_LOADS)
#define BLOCK_OFFSET_PAIRS (BLOCK_ROWS / 2)

typedef struct {
  global const uint4* points;
  global const score2* offsets;
  uint blocks;
} Slice;

#ifdef NVIDIA_SM90A
#define STAGED local
#else
#define STAGED global
#endif

typedef struct {
  STAGED const uint4* points;
  STAGED const score2* offsets;
} Stage;

INLINE uint BlocksInStage(Slice slice, uint stage) {
  return min((uint)STAGE_BLOCKS, slice.blocks - stage * STAGE_BLOCKS);
}

#ifdef NVIDIA_SM90A

typedef struct __attribute__((aligned(128))) {
  uint4 points[RING_STAGES][STAGE_BLOCKS * BLOCK_LOADS];
  score2 offsets[RING_STAGES][STAGE_BLOCKS * BLOCK_OFFSET_PAIRS];
  // Two of PTX's mbarriers for each place. A phase of the first ends when a stage has arrived, and
  // a phase of the second when every warp has finished with it.
  ulong filled[RING_STAGES];
  ulong vacated[RING_STAGES];
} Ring;

// A place is filled again this many stages after its use, when the slowest warp has usually left
// it.
#define LAG 2

INLINE uint LocalAddress(local const void* pointer) { return (uint)(size_t)pointer; }

// Waits until the phase that belongs to `stage` has ended.
INLINE void AwaitPhase(local ulong* barriers, uint stage) {
  uint ended;
  do {
    __asm__ volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p;}"
        : "=r"(ended)
        : "r"(LocalAddress(barriers + stage % RING_STAGES)), "r"(stage / RING_STAGES % 2)
        : "memory");
  } while (!ended);
}

INLINE void StartCopy(local void* to, global const void* from, uint bytes, uint arrival) {
  __asm__ volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(LocalAddress(to)), "l"((ulong)from), "r"(bytes), "r"(arrival)
      : "memory");
}

// Does nothing past the end of the slice.
INLINE void StartFilling(local Ring* ring, Slice slice, uint stage) {
  const uint first = stage * STAGE_BLOCKS;
  if (first >= slice.blocks) return;
  if (stage >= RING_STAGES) AwaitPhase(ring->vacated, stage - RING_STAGES);
  if (LaneOf() != 0) return;
  const uint place = stage % RING_STAGES;
  const uint point_bytes = BlocksInStage(slice, stage) * BLOCK_LOADS * sizeof(uint4);
  const uint offset_bytes = BlocksInStage(slice, stage) * BLOCK_ROWS * sizeof(score);
  const uint arrival = LocalAddress(ring->filled + place);
  __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                   :
                   : "r"(arrival), "r"(point_bytes + offset_bytes)
                   : "memory");
  StartCopy(ring->points[place], slice.points + (ulong)first * BLOCK_LOADS, point_bytes, arrival);
  StartCopy(ring->offsets[place], slice.offsets + first * BLOCK_OFFSET_PAIRS, offset_bytes,
            arrival);
}

INLINE void MakeBarrier(local ulong* barrier, uint arrivals) {
  __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                   :
                   : "r"(LocalAddress(barrier)), "r"(arrivals)
                   : "memory");
}

// The whole group must call it first.
INLINE void OpenRing(local Ring* ring, Slice slice) {
  if (get_local_id(0) == 0) {
    for (uint place = 0; place < RING_STAGES; ++place) {
      MakeBarrier(ring->filled + place, 1);
      MakeBarrier(ring->vacated + place, get_local_size(0) / WARP);
    }
    // The copy engine must see the barriers.
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
    for (uint stage = 0; stage < RING_STAGES - LAG; ++stage) StartFilling(ring, slice, stage);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Every warp must enter and leave each stage in turn.
INLINE Stage EnterStage(local Ring* ring, Slice slice, uint stage) {
  // Starting a copy holds a warpgroup up, so they take turns. But a stage of one block is so short
  // that its copy would then often start too late.
  const uint filler = STAGE_BLOCKS > 1 ? stage % WARPGROUPS * 4 * WARP : 0;
  // The whole of that work-item's warp takes this branch. If one lane waited alone, the compiler
  // could no longer keep what all lanes share in Hopper's uniform registers, where wgmma wants it.
  if (AnyLane(get_local_id(0) == filler)) StartFilling(ring, slice, stage + RING_STAGES - LAG);
  AwaitPhase(ring->filled, stage);
  return (Stage){ring->points[stage % RING_STAGES], ring->offsets[stage % RING_STAGES]};
}

INLINE void LeaveStage(local Ring* ring, uint stage) {
  // The first lane speaks for the others, so it waits until they have read their offsets.
  AwaitLanes();
  if (LaneOf() != 0) return;
  __asm__ volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                   :
                   : "r"(LocalAddress(ring->vacated + stage % RING_STAGES))
                   : "memory");
}

#else

typedef uint Ring;

INLINE void OpenRing(local Ring* ring, Slice slice) {}

INLINE Stage EnterStage(local Ring* ring, Slice slice, uint stage) {
  const ulong first = stage * STAGE_BLOCKS;
  return (Stage){slice.points + first * BLOCK_LOADS, slice.offsets + first * BLOCK_OFFSET_PAIRS};
}

INLINE void LeaveStage(local Ring* ring, uint stage) {}

#endif
