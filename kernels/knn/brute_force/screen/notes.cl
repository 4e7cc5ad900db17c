// How a warp on tensor cores lists the points that pass. That takes many instructions and a wait
// for an atomic, and usually only one lane has need of them. So such a lane only copies 16 of its
// scores to local memory, as a "note". When the warp's pad of notes is full, each lane works
// through one.
//
// A note has the scores of NOTE_QUERIES of a lane's queries, each with the same points. With
// NOTES_LACK_OFFSETS it has only their products.

#include "knn/brute_force/screen/mma.cl"
#include "knn/brute_force/screen/sweep.cl"

#define NOTE_COLUMNS (COLUMNS / NOTE_QUERIES)

// What a warp screens: its queries start at `first_query`, and its points go from `begin` to `end`.
typedef struct {
  uint first_query;
  uint begin;
  uint end;
} Unit;

typedef struct {
  // One query after another.
  score2 pairs[COLUMNS / 2];
  uint first_query;
  uint first_slot;
} Note;

typedef struct {
  Note notes[WARP];
} Pad;

// All that a warp needs to list points.
typedef struct {
  SweepArguments sweep;
  Lists lists;
  Unit unit;
  global const score2* offsets;
  local Pad* pad;
  uint noted;
} Lister;

// A warp has up to four fragments of queries, and a lane has two queries in each.
INLINE uint QueryOfLane(Unit unit, uint query) {
  return unit.first_query + query * 8 + FirstQueryOfLane();
}

INLINE score Highest(score4 four) { return max(max(max(four.x, four.y), four.z), four.w); }

// The highest score of each of the two queries in a product of mma.cl.
INLINE score2 HighestOfEach(score8 scores) {
  return (score2)(Highest(scores.s0145), Highest(scores.s2367));
}

// The slot of the point that has the note's score number `i`.
INLINE uint SlotOfScore(local const Note* note, uint i) {
  return note->first_slot + PointOfColumn(i % NOTE_COLUMNS);
}

// The note's scores number `i`, which is even, and `i` + 1.
INLINE score2 TwoScores(const Lister* lister, local const Note* note, uint i) {
  const score2 pair = note->pairs[i / 2];
  return NOTES_LACK_OFFSETS ? pair + lister->offsets[note->first_slot / 2 + PointOfColumn(i) / 2]
                            : pair;
}

INLINE void ListNote(const Lister* lister, local const Note* note) {
  const SweepArguments sweep = lister->sweep;
  // A bit for each score that passes, for each query.
  uint passed[NOTE_QUERIES];
  UNROLLED for (uint q = 0; q < NOTE_QUERIES; ++q) {
    const score threshold = ThresholdOf(sweep, lister->lists, note->first_query + 8 * q);
    passed[q] = 0;
    UNROLLED for (uint i = q * NOTE_COLUMNS; i < (q + 1) * NOTE_COLUMNS; i += 2) {
      const score2 two = TwoScores(lister, note, i);
      passed[q] |= (two.x >= threshold ? 1 << i : 0) | (two.y >= threshold ? 2 << i : 0);
    }
  }
  // The atomics are all under way at once.
  uint places[NOTE_QUERIES];
  UNROLLED for (uint q = 0; q < NOTE_QUERIES; ++q) {
    places[q] = TakePlaces(sweep, lister->lists, note->first_query + 8 * q, popcount(passed[q]));
  }
  UNROLLED for (uint q = 0; q < NOTE_QUERIES; ++q) {
    while (passed[q] != 0) {
      const uint i = HighestBit(passed[q]);
      passed[q] ^= 1 << i;
      const score2 two = lister->lists.scores ? TwoScores(lister, note, i & ~1) : 0;
      FillPlace(sweep, lister->lists, note->first_query + 8 * q, places[q]++, SlotOfScore(note, i),
                as_uint(i % 2 == 0 ? two.x : two.y));
    }
  }
}

// Lists the notes on the pad, and empties it. The whole warp must call it.
INLINE void ListNoted(Lister* lister) {
  AwaitLanes();
  if (RankOfLane() < lister->noted) ListNote(lister, lister->pad->notes + LaneOf());
  AwaitLanes();
  lister->noted = 0;
}

// Notes `scores` if any `may_pass`. They start with the lane's query number `query`, and with its
// first point in the fragment at `slot`. The whole warp must call it.
INLINE void NoteIf(Lister* lister, bool may_pass, score16 scores, uint query, uint slot) {
  const uint lanes = LanesThat(may_pass);
  if (lanes == 0) return;
  if (lister->noted + popcount(lanes) > LANES_IN_STEP) ListNoted(lister);
  if (may_pass) {
    const uint earlier = popcount(lanes & ((1U << RankOfLane()) - 1));
    // Wider stores would tie the scores to adjacent registers.
    volatile local Note* note =
        lister->pad->notes + LaneOf() - RankOfLane() + lister->noted + earlier;
    const union {
      score16 all;
      score2 pairs[COLUMNS / 2];
    } copied = {scores};
    UNROLLED for (uint i = 0; i < COLUMNS / 2; ++i) note->pairs[i] = copied.pairs[i];
    note->first_query = QueryOfLane(lister->unit, query);
    note->first_slot = slot + FirstPointOfLane();
  }
  lister->noted += popcount(lanes);
}
