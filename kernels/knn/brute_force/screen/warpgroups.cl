// The screen on Hopper's tensor cores, for many queries. A work-group takes one slice of the
// points, of STEPS steps each, through local memory. Each of its warps holds HELD_FRAGMENTS
// fragments of queries in registers. While one of its WARPGROUPS compares scores, the others keep
// the tensor cores busy. With SCOUTS, it lists what scout.cl says.
//
// Every instruction that follows a product costs time. With SORTED, the screen is as
// sort_windows.cl left it, and a lane adds its highest offset to its highest product. Only if that
// passes is each score added up, when the lane's note is listed.

#define NOTE_QUERIES 1
#define NOTES_LACK_OFFSETS 1

#include "knn/brute_force/screen/notes.cl"
#include "knn/brute_force/screen/scout.cl"
#include "knn/brute_force/screen/wgmma.cl"

#define WARPS (4 * WARPGROUPS)

// Neighbouring work-groups take the same slice, so the L2 cache serves all but one of them.
INLINE Unit UnitOfWarp(SweepArguments sweep) {
  const uint group = get_group_id(0);
  const uint warp = group % sweep.query_groups * WARPS + get_local_id(0) / WARP;
  Unit unit;
  unit.first_query = warp * HELD_FRAGMENTS * FRAGMENT_ROWS;
  unit.begin = sweep.begin + group / sweep.query_groups * sweep.slice;
  unit.end = min(unit.begin + sweep.slice, sweep.end);
  return unit;
}

// The lane's part of the warp's queries.
typedef struct {
  Fragment fragments[HELD_FRAGMENTS][STEPS];
  score thresholds[HELD_FRAGMENTS][2];
  uint best_points[HELD_FRAGMENTS][2];
} Queries;

// A warp with no queries must still take part in the products. It repeats the first ones, and
// lists nothing.
INLINE void Hold(SweepArguments sweep, Lists lists, Unit unit, global const uint4* encoded,
                 Queries* held) {
  UNROLLED for (uint f = 0; f < HELD_FRAGMENTS; ++f) {
    const uint row = unit.first_query + f * FRAGMENT_ROWS;
    global const uint4* first =
        encoded + WordIndex(row < sweep.queries ? row : 0, 0, STEPS, true) / 4;
    UNROLLED for (uint s = 0; s < STEPS; ++s) {
      held->fragments[f][s] = HoldQueries(first + s * STEP_LOADS);
    }
    UNROLLED for (uint q = 0; q < 2; ++q) {
      const uint query = QueryOfLane(unit, 2 * f + q);
      held->thresholds[f][q] = SCOUTS ? NO_SCORE : ThresholdOf(sweep, lists, query);
      held->best_points[f][q] = 0;
    }
  }
}

// What no score exceeds, given the highest of the products with SORTED, and otherwise of the
// scores.
INLINE score2 ScoreBound(score2 highest, score highest_offset) {
  return SORTED ? highest + highest_offset : highest;
}

INLINE bool EitherReaches(score2 scores, score2 thresholds) {
  return (scores.x >= thresholds.x) | (scores.y >= thresholds.y);
}

// The block starts at the unit's `point`.
INLINE void ScoreBlock(Lister* lister, Queries* held, Stage block, uint point) {
  const score highest_offset = block.offsets[LaneOf() % 4].x;
  score8 offsets[FRAGMENTS];
  UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
    offsets[p] = OFFSETS_OF_LANE(block.offsets + p * FRAGMENT_ROWS / 2);
  }
  UNROLLED_ON_HARDWARE for (uint f = 0; f < HELD_FRAGMENTS; ++f) {
    score8 products[FRAGMENTS];
    MultiplyBlock(held->fragments[f], block.points, products);
    score2 highest[FRAGMENTS];
    UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
      highest[p] = HighestOfEach(SORTED ? products[p] : products[p] + offsets[p]);
    }
    const score2 top = max(max(max(highest[0], highest[1]), highest[2]), highest[3]);
    const score2 thresholds = (score2)(held->thresholds[f][0], held->thresholds[f][1]);
    const score2 bound = ScoreBound(top, highest_offset);
    if (!AnyLane(EitherReaches(bound, thresholds))) continue;

#if SCOUTS
    UNROLLED_ON_HARDWARE for (uint p = 0; p < FRAGMENTS; ++p) {
      if (!EitherReaches(highest[p], thresholds)) continue;
      // Hopper adds and takes a maximum in one instruction, unless the sum is needed again. So here
      // the offsets are loaded anew.
      volatile STAGED const score2* pairs = block.offsets + p * FRAGMENT_ROWS / 2;
      KeepBest(products[p] + OFFSETS_OF_LANE(pairs), point + p * FRAGMENT_ROWS, held->thresholds[f],
               held->best_points[f]);
    }
#else
#define OF_QUERY(four) \
  (score16)(products[0].four, products[1].four, products[2].four, products[3].four)
    const uint slot = lister->unit.begin + point;
    NoteIf(lister, bound.x >= thresholds.x, OF_QUERY(s0145), 2 * f, slot);
    NoteIf(lister, bound.y >= thresholds.y, OF_QUERY(s2367), 2 * f + 1, slot);
#undef OF_QUERY
#endif
  }
}

kernel GROUP_OF(WARPS* WARP) void Screen(SweepArguments sweep, global const uint4* restrict queries,
                                         global const uint4* restrict points,
                                         global const score2* restrict offsets, LIST_PARAMETERS) {
  local Ring ring;
  local Pad pads[WARPS];
  const Lists lists = LISTS;
  const Unit unit = UnitOfWarp(sweep);
  const Slice slice = {points + (ulong)(unit.begin / BLOCK_ROWS) * BLOCK_LOADS,
                       offsets + unit.begin / 2,
                       (unit.end - unit.begin + BLOCK_ROWS - 1) / BLOCK_ROWS};
  OpenRing(&ring, slice);
  Queries held;
  Hold(sweep, lists, unit, queries, &held);

  Lister lister = {sweep, lists, unit, offsets, pads + get_local_id(0) / WARP, 0};
  for (uint number = 0, point = 0; number * STAGE_BLOCKS < slice.blocks; ++number) {
    Stage block = EnterStage(&ring, slice, number);
    const uint end = point + BlocksInStage(slice, number) * BLOCK_ROWS;
#pragma unroll 1
    do {
      ScoreBlock(&lister, &held, block, point);
      block.points += BLOCK_LOADS;
      block.offsets += BLOCK_OFFSET_PAIRS;
      point += BLOCK_ROWS;
    } while (point < end);
    LeaveStage(&ring, number);
  }
  if (!SCOUTS) ListNoted(&lister);
  UNROLLED for (uint q = 0; q < (SCOUTS ? 2 * HELD_FRAGMENTS : 0); ++q) {
    ListBest(sweep, lists, unit, q, held.best_points[q / 2][q % 2]);
  }
}
