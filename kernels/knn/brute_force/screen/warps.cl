// The screen on tensor cores by mma.sync, over the fragments of layout.cl. A warp takes one block
// of 64 queries and a slice of the points. Warps never wait for each other, but those of a
// work-group read the same fragments at about the same time, so the L1 cache serves most loads. On
// an H100 that is faster than staging them in local memory.

#define NOTE_QUERIES 4
#define NOTES_LACK_OFFSETS 0

#include "knn/brute_force/screen/notes.cl"

#define WARPS 4

// A group's warps take `across` blocks of queries, and as many slices of the points as there are
// warps for each block.
INLINE Unit UnitOfWarp(SweepArguments sweep) {
  const uint warp = get_local_id(0) / WARP;
  const uint group = get_group_id(0);
  const uint across = sweep.across;
  const uint columns = (sweep.query_groups + across - 1) / across;
  const uint query_block = group % columns * across + warp % across;
  Unit unit;
  unit.first_query = query_block * BLOCK_ROWS;
  unit.begin = sweep.begin + (group / columns * (WARPS / across) + warp / across) * sweep.slice;
  unit.end = query_block < sweep.query_groups ? min(unit.begin + sweep.slice, sweep.end) : 0;
  return unit;
}

// The first fragment of the block that starts at `row`.
INLINE global const uint4* BlockAt(global const uint4* rows, uint row, uint steps) {
  return rows + (ulong)(row / BLOCK_ROWS) * steps * STEP_LOADS;
}

// The scores of a block of queries with one fragment of points, before any product is added.
INLINE void StartScores(score8* scores, score8 offsets) {
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) scores[f] = offsets;
}

// Notes those that pass of a block of queries with the fragment of points at `slot`.
INLINE void EndScores(Lister* lister, const score8* scores, const score2* thresholds, uint slot) {
  // A sign is set while all the scores fall short, for each half of the queries.
  int2 signs[2] = {-1, -1};
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    signs[f / 2] &= as_int2(HighestOfEach(scores[f]) - thresholds[f]);
  }
  if (!AnyLane((signs[0].x & signs[0].y & signs[1].x & signs[1].y) >= 0)) return;
  UNROLLED_ON_HARDWARE for (uint f = 0; f < FRAGMENTS; f += 2) {
    const score16 by_query = (score16)(scores[f].s01452367, scores[f + 1].s01452367);
    NoteIf(lister, (signs[f / 2].x & signs[f / 2].y) >= 0, by_query, 2 * f, slot);
  }
}

#if HELD_STEPS

// For rows of HELD_STEPS steps: the queries stay in registers while fragments of points stream by,
// each loaded a whole turn before its use.
INLINE void SweepSlice(Lister* lister, global const uint4* queries, global const uint4* points,
                       global const score2* offsets, const score2* thresholds) {
  const Unit unit = lister->unit;
  Fragment held[HELD_STEPS][FRAGMENTS];
  Fragment passing[HELD_STEPS];
  UNROLLED for (uint s = 0; s < HELD_STEPS; ++s) {
    UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
      held[s][f] = LoadQueries(queries + s * STEP_LOADS + f * WARP);
    }
    passing[s] = LoadPoints(points + s * STEP_LOADS);
  }
  score8 offset = OFFSETS_OF_LANE(offsets);

  for (uint position = unit.begin; position < unit.end; position += BLOCK_ROWS) {
    UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
      score8 scores[FRAGMENTS];
      StartScores(scores, offset);
      offset = OFFSETS_OF_LANE(offsets + (p + 1) * FRAGMENT_ROWS / 2);
      const uint next = p + 1 < FRAGMENTS ? (p + 1) * WARP : HELD_STEPS * STEP_LOADS;
      UNROLLED for (uint s = 0; s < HELD_STEPS; ++s) {
        UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
          scores[f] = AddProducts(scores[f], held[s][f], passing[s]);
        }
        passing[s] = LoadPoints(points + next + s * STEP_LOADS);
      }
      EndScores(lister, scores, thresholds, position + p * FRAGMENT_ROWS);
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
    step.queries[f] = LoadQueries(queries + f * WARP);
    step.points[f] = LoadPoints(points + f * WARP);
  }
  return step;
}

INLINE void AddStep(score8 scores[FRAGMENTS][FRAGMENTS], const Step* step) {
  UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
    UNROLLED for (uint q = 0; q < FRAGMENTS; ++q) {
      scores[p][q] = AddProducts(scores[p][q], step->queries[q], step->points[p]);
    }
  }
}

// For longer rows, of an even number of steps: the scores of 64 queries by 64 points stay in
// registers while both stream by, each step loaded during the one before.
INLINE void SweepSlice(Lister* lister, global const uint4* queries, global const uint4* points,
                       global const score2* offsets, const score2* thresholds) {
  const Unit unit = lister->unit;
  Step even = LoadStep(queries, points);
  for (uint position = unit.begin; position < unit.end; position += BLOCK_ROWS) {
    score8 scores[FRAGMENTS][FRAGMENTS];
    UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
      StartScores(scores[p], OFFSETS_OF_LANE(offsets + p * FRAGMENT_ROWS / 2));
    }
    offsets += BLOCK_ROWS / 2;
    uint s = 0;
    do {
      const Step odd = LoadStep(queries + (s + 1) * STEP_LOADS, points + STEP_LOADS);
      AddStep(scores, &even);
      s += 2;
      points += 2 * STEP_LOADS;
      even = LoadStep(queries + (s < lister->sweep.steps ? s : 0) * STEP_LOADS, points);
      AddStep(scores, &odd);
    } while (s < lister->sweep.steps);
    UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
      EndScores(lister, scores[p], thresholds, position + p * FRAGMENT_ROWS);
    }
  }
}

#endif

kernel GROUP_OF(WARPS* WARP) void Screen(SweepArguments sweep, global const uint4* restrict queries,
                                         global const uint4* restrict points,
                                         global const score2* restrict offsets, LIST_PARAMETERS) {
  local Pad pads[WARPS];
  const Lists lists = LISTS;
  const Unit unit = UnitOfWarp(sweep);
  if (unit.begin >= unit.end) return;
  score2 thresholds[FRAGMENTS];
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    thresholds[f] = (score2)(ThresholdOf(sweep, lists, QueryOfLane(unit, 2 * f)),
                             ThresholdOf(sweep, lists, QueryOfLane(unit, 2 * f + 1)));
  }
  Lister lister = {sweep, lists, unit, offsets, pads + get_local_id(0) / WARP, 0};
  SweepSlice(&lister, BlockAt(queries, unit.first_query, sweep.steps),
             BlockAt(points, unit.begin, sweep.steps), offsets + unit.begin / 2, thresholds);
  ListNoted(&lister);
}
