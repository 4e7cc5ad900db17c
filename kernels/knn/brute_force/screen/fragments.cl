// The screen on tensor cores, over the float16 or int8 fragments of layout.cl. A warp takes
// one block of 64 queries and a slice of the points. Warps never wait for each other, but those of
// a work-group read the same fragments at about the same time, so the L1 cache serves most loads.
// On an H100 that is faster than staging them in local memory.
//
// A lane only notes which of its margins are positive, and lists those points when its slice is
// done: waiting for an atomic inside the loop would stall the whole warp.

#include "knn/brute_force/screen/mma.cl"
#include "knn/brute_force/screen/sweep.cl"

#define WARPS 4
#define MAX_SLICE 2048
#define STEP_LOADS (FRAGMENTS * WARP)

typedef struct {
  uint query_block;
  uint begin;
  uint end;
} Unit;

// A group's warps take `across` blocks of queries, and as many slices of the points as there are
// warps for each block.
INLINE Unit UnitOfWarp(SweepArguments sweep) {
  const uint warp = get_local_id(0) / WARP;
  const uint group = get_group_id(0);
  const uint across = sweep.across;
  const uint columns = (sweep.query_groups + across - 1) / across;
  Unit unit;
  unit.query_block = group % columns * across + warp % across;
  unit.begin = sweep.begin + (group / columns * (WARPS / across) + warp / across) * sweep.slice;
  unit.end = unit.query_block < sweep.query_groups ? min(unit.begin + sweep.slice, sweep.end) : 0;
  return unit;
}

// This lane's part of the first fragment of a block.
INLINE global const uint4* BlockAt(global const uint4* rows, uint block, uint steps) {
  return rows + (ulong)block * steps * STEP_LOADS + LaneOf();
}

INLINE void LoadThresholds(SweepArguments sweep, global const Progress* progress, Unit unit,
                           margin2* thresholds) {
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    const uint first = unit.query_block * BLOCK_ROWS + f * FRAGMENT_ROWS;
    thresholds[f] = (margin2)(ThresholdOf(sweep, progress, first + QueryOfMargin(0)),
                              ThresholdOf(sweep, progress, first + QueryOfMargin(2)));
  }
}

// OffsetsAt points to this lane's first offset from `position` on. From there, LoadOffsets loads
// the lane's four offsets in fragment `f`.
INLINE global const margin2* OffsetsAt(global const margin2* offsets, uint position) {
  return offsets + position / 2 + LaneOf() % 4;
}

INLINE margin4 LoadOffsets(global const margin2* view, uint f) {
  return (margin4)(view[f * FRAGMENT_ROWS / 2], view[f * FRAGMENT_ROWS / 2 + 4]);
}

// The margins of a block of queries with one fragment of points, before any product is added.
INLINE void StartMargins(margin8* margins, margin4 offset, const margin2* thresholds) {
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    margins[f] = offset.s01012323 - thresholds[f].s00110011;
  }
}

// Makes a note if any point of a fragment passed. A note has the fragment's position, and a bit for
// each of the lane's 32 margins, which is set if that is not negative. The first margin has the
// highest bit.
INLINE void NotePassed(const margin8* margins, uint position, uint2* notes, uint* count) {
  const int8 eight =
      as_int8(margins[0]) & as_int8(margins[1]) & as_int8(margins[2]) & as_int8(margins[3]);
  if (AllNegative(eight)) return;
  uint8 bits = 0;
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) bits = bits << 8 | as_uint8(margins[f]) >> 31;
  bits <<= (uint8)(7, 6, 5, 4, 3, 2, 1, 0);
  const uint4 signs = bits.lo | bits.hi;
  notes[(*count)++] = (uint2)(position, ~(signs.x | signs.y | signs.z | signs.w));
}

// A lane has two queries in each fragment of the block.
#define LANE_QUERIES (2 * FRAGMENTS)

INLINE uint QueryOfLane(Unit unit, uint q) {
  return unit.query_block * BLOCK_ROWS + q / 2 * FRAGMENT_ROWS + QueryOfMargin(q % 2 * 2);
}

// Takes all the slots of a query at once, so that the lane waits for one round of atomics. A note
// has a byte for each fragment of queries: 0xCC for the lane's first query, 0x33 for its second.
INLINE void ListNoted(SweepArguments sweep, Unit unit, const uint2* notes, uint count,
                      global Progress* progress, global uint* lists) {
  if (count == 0) return;
  uint passed[LANE_QUERIES] = {0};
  for (uint i = 0; i < count; ++i) {
    UNROLLED for (uint q = 0; q < LANE_QUERIES; ++q) {
      passed[q] += popcount(notes[i].y & 0xCC000000u >> (q / 2 * 8 + q % 2 * 2));
    }
  }
  UNROLLED for (uint q = 0; q < LANE_QUERIES; ++q) {
    passed[q] = TakeSlots(sweep, progress, QueryOfLane(unit, q), passed[q]);
  }
  uint slots[LANE_QUERIES];
  UNROLLED for (uint q = 0; q < LANE_QUERIES; ++q) slots[q] = passed[q];

  uint2 note = 0;
  while (note.y != 0 || count > 0) {
    if (note.y == 0) note = notes[--count];
    const uint bit = clz(note.y);
    note.y ^= 0x80000000u >> bit;
    const uint q = bit / 8 * 2 + bit / 2 % 2;
    FillSlot(sweep, lists, QueryOfLane(unit, q), slots[q]++, note.x + PointOfMargin(bit % 8));
  }
}

#if HELD_STEPS

// For rows of HELD_STEPS steps: the queries stay in registers while fragments of points stream by,
// each loaded a whole turn before its use.
INLINE void SweepSlice(SweepArguments sweep, Unit unit, global const uint4* queries,
                       global const uint4* points, global const margin2* offsets,
                       const margin2* thresholds, uint2* notes, uint* noted) {
  Fragment held[HELD_STEPS][FRAGMENTS];
  Fragment passing[HELD_STEPS];
  UNROLLED for (uint s = 0; s < HELD_STEPS; ++s) {
    UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
      held[s][f] = LoadFragment(queries + s * STEP_LOADS + f * WARP);
    }
    passing[s] = LoadFragment(points + s * STEP_LOADS);
  }
  margin4 offset = LoadOffsets(offsets, 0);

  for (uint position = unit.begin; position < unit.end; position += BLOCK_ROWS) {
    UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
      margin8 margins[FRAGMENTS];
      StartMargins(margins, offset, thresholds);
      offset = LoadOffsets(offsets, p + 1);
      const uint next = p + 1 < FRAGMENTS ? (p + 1) * WARP : HELD_STEPS * STEP_LOADS;
      UNROLLED for (uint s = 0; s < HELD_STEPS; ++s) {
        UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
          margins[f] = AddProducts(margins[f], held[s][f], passing[s]);
        }
        passing[s] = LoadFragment(points + next + s * STEP_LOADS);
      }
      NotePassed(margins, position + p * FRAGMENT_ROWS, notes, noted);
    }
    points += HELD_STEPS * STEP_LOADS;
    offsets += BLOCK_ROWS / 2;
  }
}

#else

typedef struct {
  Fragment queries[FRAGMENTS];
  Fragment points[FRAGMENTS];
} Step;

INLINE Step LoadStep(global const uint4* queries, global const uint4* points) {
  Step step;
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    step.queries[f] = LoadFragment(queries + f * WARP);
    step.points[f] = LoadFragment(points + f * WARP);
  }
  return step;
}

INLINE void AddStep(margin8 margins[FRAGMENTS][FRAGMENTS], const Step* step) {
  UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
    UNROLLED for (uint q = 0; q < FRAGMENTS; ++q) {
      margins[p][q] = AddProducts(margins[p][q], step->queries[q], step->points[p]);
    }
  }
}

// For longer rows, of an even number of steps: the margins of 64 queries by 64 points stay in
// registers while both stream by, each step loaded during the one before.
INLINE void SweepSlice(SweepArguments sweep, Unit unit, global const uint4* queries,
                       global const uint4* points, global const margin2* offsets,
                       const margin2* thresholds, uint2* notes, uint* noted) {
  Step even = LoadStep(queries, points);
  for (uint position = unit.begin; position < unit.end; position += BLOCK_ROWS) {
    margin8 margins[FRAGMENTS][FRAGMENTS];
    UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
      StartMargins(margins[p], LoadOffsets(offsets, p), thresholds);
    }
    offsets += BLOCK_ROWS / 2;
    uint s = 0;
    do {
      const Step odd = LoadStep(queries + (s + 1) * STEP_LOADS, points + STEP_LOADS);
      AddStep(margins, &even);
      s += 2;
      points += 2 * STEP_LOADS;
      even = LoadStep(queries + (s < sweep.steps ? s : 0) * STEP_LOADS, points);
      AddStep(margins, &odd);
    } while (s < sweep.steps);
    UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
      NotePassed(margins[p], position + p * FRAGMENT_ROWS, notes, noted);
    }
  }
}

#endif

kernel GROUP_OF(WARPS* WARP) void Screen(SweepArguments sweep, global const uint4* restrict queries,
                                         global const uint4* restrict points,
                                         global const margin2* restrict offsets,
                                         global Progress* progress, global uint* lists) {
  const Unit unit = UnitOfWarp(sweep);
  if (unit.begin >= unit.end) return;
  margin2 thresholds[FRAGMENTS];
  LoadThresholds(sweep, progress, unit, thresholds);
  uint2 notes[MAX_SLICE / FRAGMENT_ROWS];
  uint noted = 0;
  SweepSlice(sweep, unit, BlockAt(queries, unit.query_block, sweep.steps),
             BlockAt(points, unit.begin / BLOCK_ROWS, sweep.steps), OffsetsAt(offsets, unit.begin),
             thresholds, notes, &noted);
  ListNoted(sweep, unit, notes, noted, progress, lists);
}
