// How a warp on tensor cores lists the points that pass. Each lane first only notes them in private
// memory, and lists many at once: waiting for an atomic after each would stall the whole warp.
//
// A warp has up to four fragments of queries, and a lane has two queries in each. A note holds a
// score's bits and a "tag", which says whose score it is.

#include "knn/brute_force/screen/mma.cl"
#include "knn/brute_force/screen/sweep.cl"

#define LANE_QUERIES (2 * FRAGMENTS)
// A warp lists its notes once a lane has this many. It checks after every 32 scores of each lane.
#define ENOUGH_NOTES 96
#define MAX_NOTES (ENOUGH_NOTES + 32)

// Separate arrays, since storing a pair at once would tie each score to a pair of registers. The
// count is kept apart from them, so that it can stay in a register.
typedef struct {
  uint scores[MAX_NOTES];
  uint tags[MAX_NOTES];
} Notes;

// What a warp screens: its queries start at `first_query`, and its points go from `begin` to `end`.
typedef struct {
  uint first_query;
  uint begin;
  uint end;
} Unit;

// The tag of the lane's query number `query` with the point that is `point` places after the lane's
// first in the unit. The tags of such steps add up.
INLINE uint Tag(uint query, uint point) { return point * LANE_QUERIES + query; }

INLINE uint QueryOfLane(Unit unit, uint query) {
  return unit.first_query + query * 8 + FirstQueryOfLane();
}

INLINE score Highest(score4 four) { return max(max(max(four.x, four.y), four.z), four.w); }

// The highest score of each of the two queries in a product of mma.cl.
INLINE score2 HighestOfEach(score8 scores) {
  return (score2)(Highest(scores.s0145), Highest(scores.s2367));
}

INLINE void NoteOne(score value, score threshold, uint tag, Notes* notes, uint* count) {
  if (value < threshold) return;
  notes->scores[*count] = as_uint(value);
  notes->tags[(*count)++] = tag;
}

// Notes those that pass of one query's four scores with a fragment of points.
INLINE void NoteFour(score4 scores, score threshold, uint tag, Notes* notes, uint* count) {
  if (Highest(scores) < threshold) return;
  NoteOne(scores.x, threshold, tag, notes, count);
  NoteOne(scores.y, threshold, tag + Tag(0, 1), notes, count);
  NoteOne(scores.z, threshold, tag + Tag(0, 8), notes, count);
  NoteOne(scores.w, threshold, tag + Tag(0, 9), notes, count);
}

// Notes those that pass of a product of mma.cl, whose first score has `tag`. Usually none does, so
// callers first look at the highest scores of several products.
INLINE void NotePassed(score8 scores, score2 thresholds, uint tag, Notes* notes, uint* count) {
  NoteFour(scores.s0145, thresholds.x, tag, notes, count);
  NoteFour(scores.s2367, thresholds.y, tag + Tag(1, 0), notes, count);
}

// Takes all the places of a query at once, so that the lane waits for one round of atomics.
INLINE void ListNoted(SweepArguments sweep, Lists lists, Unit unit, const Notes* notes,
                      uint count) {
  // A byte for each of the lane's queries.
  ulong counts = 0;
  for (uint i = 0; i < count; ++i) counts += 1UL << notes->tags[i] % LANE_QUERIES * 8;
  uint firsts[LANE_QUERIES];
  UNROLLED for (uint q = 0; q < LANE_QUERIES; ++q) {
    firsts[q] = TakePlaces(sweep, lists, QueryOfLane(unit, q), (uchar)(counts >> q * 8));
  }
  // Indexing puts an array in memory, and a store to it would wait for its atomic.
  uint places[LANE_QUERIES];
  UNROLLED for (uint q = 0; q < LANE_QUERIES; ++q) places[q] = firsts[q];
#pragma unroll 4
  for (uint i = 0; i < count; ++i) {
    const uint q = notes->tags[i] % LANE_QUERIES;
    const uint slot = unit.begin + FirstPointOfLane() + notes->tags[i] / LANE_QUERIES;
    FillPlace(sweep, lists, QueryOfLane(unit, q), places[q]++, slot, notes->scores[i]);
  }
}

// The lanes list their notes together, so that they wait for their atomics together.
INLINE void ListIfEnough(SweepArguments sweep, Lists lists, Unit unit, const Notes* notes,
                         uint* count) {
  if (!AnyLane(*count >= ENOUGH_NOTES)) return;
  ListNoted(sweep, lists, unit, notes, *count);
  *count = 0;
}
