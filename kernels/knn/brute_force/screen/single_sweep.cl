// Lists the candidates of many queries among few points in one sweep, with no bound to start from.
// It is for distances, and for a float16 screen on Hopper's tensor cores. A work-group encodes 64
// queries for each of its WARPGROUPS, and takes all the points through local memory.
//
// A lane sees 16 scores of a query in each block, so they form a table with a row for each block.
// With so few points nearly every block has a new best for some lane, and a branch would not pay.
// So a lane keeps only the highest score of every column, and of each of its KEPT_ROWS best rows.
//
// At the end, the k-th best row of the query's four lanes gives a guess at its bound, and so a
// threshold. A score can reach that only where both its row and its column do, and all such points
// are listed. If a row that was not kept may reach it too, the list counts as overflowed.

// The lists are laid out as progress.h says for this.
#define SWEPT_ONCE

#include "kernels/knn/brute_force/round.h"
#include "knn/brute_force/screen/codes.cl"
#include "knn/brute_force/screen/error_bound.cl"
#include "knn/brute_force/screen/keys.cl"
#include "knn/brute_force/screen/wgmma.cl"

#define GROUP_SIZE (4 * WARP * WARPGROUPS)
#define GROUP_QUERIES (4 * FRAGMENT_ROWS * WARPGROUPS)
// The lanes that share a query. Each four of them share two queries.
#define QUERY_LANES 4

// What a lane remembers of its table for one query.
typedef struct {
  float columns[COLUMNS];
  // From the best down. Each is the key of the row's highest score, with its block's number in
  // place of the bits of BlockMask.
  int rows[KEPT_ROWS];
} Maxima;

// What the lanes of each query tell each other.
typedef struct {
  Squares squares[QUERY_LANES][GROUP_QUERIES];
  int rows[KEPT_ROWS][GROUP_QUERIES][QUERY_LANES];
  float thresholds[GROUP_QUERIES];
  uint listed[GROUP_QUERIES];
} Board;

INLINE uint BlockCount(SingleSweepArguments sweep) {
  return (sweep.point_count + BLOCK_ROWS - 1) / BLOCK_ROWS;
}

INLINE int BlockMask(SingleSweepArguments sweep) { return UINT_MAX >> clz(BlockCount(sweep)); }

// The number within the group of the lane's first or second query.
INLINE uint QueryInGroup(uint which) {
  return get_local_id(0) / WARP * FRAGMENT_ROWS + 8 * which + FirstQueryOfLane();
}

INLINE uint QueryInPass(uint in_group) { return get_group_id(0) * GROUP_QUERIES + in_group; }

INLINE uint FirstOfWarp(void) { return QueryInPass(get_local_id(0) / WARP * FRAGMENT_ROWS); }

// Encodes a quarter of each of the lane's two queries. Their words alternate in a fragment, so the
// lane writes whole sectors of memory. Queries past the end repeat the last.
INLINE void EncodeQuarters(SingleSweepArguments sweep, global const real* queries,
                           global const real* centre, bool aligned, global uint4* encoded,
                           local Board* board) {
  const uint quarter = LaneOf() % QUERY_LANES;
  Squares squares[2] = {{0, 0}, {0, 0}};
#pragma unroll 2
  for (uint first = 0; first < STEPS; first += 2) {
    const uint word = first * STEP_WORDS + 4 * quarter;
    uint4 words[2];
    UNROLLED for (uint q = 0; q < 2; ++q) {
      const ulong row = sweep.first_query + min(QueryInPass(QueryInGroup(q)), sweep.queries - 1);
      const real8 centred =
          LoadCentred(queries + row * sweep.d, centre, word * CODES_IN_WORD, sweep.d, aligned);
      words[q] =
          as_uint4(Encode(centred, sweep.tolerance.scale, sweep.tolerance, squares + q).codes);
    }
    if (word >= STEPS * STEP_WORDS || FirstOfWarp() >= sweep.queries) continue;
    global uint4* two = encoded + WordIndex(QueryInPass(QueryInGroup(0)), word, STEPS, true) / 4;
    two[0] = (uint4)(words[0].x, words[1].x, words[0].y, words[1].y);
    two[1] = (uint4)(words[0].z, words[1].z, words[0].w, words[1].w);
  }
  UNROLLED for (uint q = 0; q < 2; ++q) board->squares[quarter][QueryInGroup(q)] = squares[q];
}

// Takes in one query's four scores with fragment `p` of a block, and returns the highest.
INLINE float AddToColumns(Maxima* maxima, uint p, float4 scores) {
  float* four = maxima->columns + 4 * p;
  four[0] = fmax(four[0], scores.x);
  four[1] = fmax(four[1], scores.y);
  four[2] = fmax(four[2], scores.z);
  four[3] = fmax(four[3], scores.w);
  return fmax(fmax(scores.x, scores.y), fmax(scores.z, scores.w));
}

INLINE void AddRow(Maxima* maxima, float highest, int block, int block_mask) {
  const int row = (KeyOf(as_uint(highest), false) & ~block_mask) | block;
  UNROLLED for (uint i = KEPT_ROWS - 1; i > 0; --i) {
    maxima->rows[i] = max(maxima->rows[i], min(maxima->rows[i - 1], row));
  }
  maxima->rows[0] = max(maxima->rows[0], row);
}

// `maxima` has those of the lane's two queries.
INLINE void ScoreBlock(const Fragment* held, Stage block, int number, int block_mask,
                       Maxima* maxima) {
  score8 products[FRAGMENTS];
  MultiplyBlock(held, block.points, products);
  float2 highest = -INFINITY;
  UNROLLED for (uint p = 0; p < FRAGMENTS; ++p) {
    const float8 scores = products[p] + OFFSETS_OF_LANE(block.offsets + p * FRAGMENT_ROWS / 2);
    const float2 of_fragment =
        (float2)(AddToColumns(maxima, p, scores.s0145), AddToColumns(maxima + 1, p, scores.s2367));
    highest = p == 0 ? of_fragment : fmax(highest, of_fragment);
  }
  AddRow(maxima, highest.x, number, block_mask);
  AddRow(maxima + 1, highest.y, number, block_mask);
}

// A score that k different points reach, or -INFINITY. It merges the rows of the query's lanes.
INLINE float KthBestScore(SingleSweepArguments sweep, local const Board* board, uint in_group) {
  uint4 taken = 0;
  int best = NO_KEY;
  for (uint i = 0; i < sweep.k; ++i) {
#define NEXT(lane) board->rows[taken.s##lane][in_group][lane]
    const int4 next = (int4)(NEXT(0), NEXT(1), NEXT(2), NEXT(3));
#undef NEXT
    best = max(max(next.x, next.y), max(next.z, next.w));
    const int lane = next.x == best ? 0 : next.y == best ? 1 : next.z == best ? 2 : 3;
    taken += as_uint4((int4)(0, 1, 2, 3) == lane) & 1;
  }
  return best == NO_KEY ? -INFINITY : FloatOfKey(best & ~BlockMask(sweep));
}

// Guesses a query's bound, and returns its threshold.
INLINE float SetBound(SingleSweepArguments sweep, global const real* limits,
                      local const Board* board, uint in_group, global Progress* progress) {
  const Tolerance t = sweep.tolerance;
  Squares all = {0, 0};
  UNROLLED for (uint lane = 0; lane < QUERY_LANES; ++lane) {
    all.of_codes += board->squares[lane][in_group].of_codes;
    all.of_errors += board->squares[lane][in_group].of_errors;
  }
  const double length = sqrt(all.of_codes);
  const double shift = ShiftOf(all.of_errors);
  const double guess =
      LikelyBoundOfDistanceScore(t, length, shift, KthBestScore(sweep, board, in_group));
  const real limit = LimitOf(sweep.limit, limits, sweep.first_query + QueryInPass(in_group));
  const double bound = fmin(guess, (double)limit);
  progress->bound = bound;
  progress->shift = shift;
  progress->threshold = ThresholdBelow(t, LeastDistanceScore(t, length, shift, bound));
  return as_float(progress->threshold);
}

// Lists the points whose row and column in the lane's table both reach the query's threshold.
INLINE void ListCrossings(SingleSweepArguments sweep, const Maxima* maxima, local Board* board,
                          uint in_group, global const uint* moves, global uint* lists) {
  const float threshold = board->thresholds[in_group];
  uint columns = 0;
  UNROLLED for (uint c = 0; c < COLUMNS; ++c) columns |=
      maxima->columns[c] >= threshold ? 1 << c : 0;
  const int least_row = KeyOf(as_uint(threshold), false) & ~BlockMask(sweep);
  if (maxima->rows[KEPT_ROWS - 1] >= least_row && BlockCount(sweep) > KEPT_ROWS) {
    atomic_add(board->listed + in_group, sweep.capacity + 1);
    return;
  }
  for (uint i = 0; i < KEPT_ROWS; ++i) {
    const int row = board->rows[i][in_group][LaneOf() % QUERY_LANES];
    if (row < least_row) break;
    for (uint left = columns; left != 0;) {
      const uint column = HighestBit(left);
      left ^= 1 << column;
      const uint slot =
          (row & BlockMask(sweep)) * BLOCK_ROWS + FirstPointOfLane() + PointOfColumn(column);
      const uint position = PositionInSlot(moves, slot);
      // A crossing may lie in the padding of the last block.
      if (position >= sweep.point_count) continue;
      const uint place = atomic_inc(board->listed + in_group);
      if (place >= sweep.capacity) continue;
      lists[(ulong)place * sweep.queries + QueryInPass(in_group)] = position;
    }
  }
}

// Leaves each query's Progress and list as the sweep of a last round does. k is below KEPT_ROWS.
kernel GROUP_OF(GROUP_SIZE) void SweepOnce(
    SingleSweepArguments sweep, global const real* restrict queries,
    global const real* restrict limits, global const real* restrict centre, global uint4* encoded,
    global const uint4* restrict points, global const score2* restrict offsets,
    global const uint* restrict moves, global Progress* progress, global uint* lists,
    global Tally* tally) {
  local Ring ring;
  local Board board;
  const Slice slice = {points, offsets, BlockCount(sweep)};
  OpenRing(&ring, slice);
  if (sweep.d % 4 == 0) {
    EncodeQuarters(sweep, queries, centre, true, encoded, &board);
  } else {
    EncodeQuarters(sweep, queries, centre, false, encoded, &board);
  }
  barrier(CLK_GLOBAL_MEM_FENCE);

  // A warp with no queries must still take part in the products. It repeats the group's first.
  const uint first_of_warp = FirstOfWarp() < sweep.queries ? FirstOfWarp() : QueryInPass(0);
  Fragment held[STEPS];
  UNROLLED for (uint s = 0; s < STEPS; ++s) {
    held[s] = HoldQueries(encoded + WordIndex(first_of_warp, s * STEP_WORDS, STEPS, true) / 4);
  }
  Maxima maxima[2];
  UNROLLED for (uint q = 0; q < 2; ++q) {
    UNROLLED for (uint c = 0; c < COLUMNS; ++c) maxima[q].columns[c] = -INFINITY;
    UNROLLED for (uint i = 0; i < KEPT_ROWS; ++i) maxima[q].rows[i] = NO_KEY;
  }
  for (uint stage = 0, number = 0; number < slice.blocks; ++stage) {
    Stage block = EnterStage(&ring, slice, stage);
    const uint end = number + BlocksInStage(slice, stage);
#pragma unroll 1
    do {
      ScoreBlock(held, block, number, BlockMask(sweep), maxima);
      block.points += BLOCK_LOADS;
      block.offsets += BLOCK_OFFSET_PAIRS;
    } while (++number < end);
    LeaveStage(&ring, stage);
  }
  UNROLLED for (uint q = 0; q < 2; ++q) {
    UNROLLED for (uint i = 0; i < KEPT_ROWS; ++i) {
      board.rows[i][QueryInGroup(q)][LaneOf() % QUERY_LANES] = maxima[q].rows[i];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // What is done once for each query is left to the first work-items, which take one each.
  const uint me = get_local_id(0);
  const bool has_query = me < GROUP_QUERIES && QueryInPass(me) < sweep.queries;
  progress += QueryInPass(me);
  if (has_query) {
    board.thresholds[me] = SetBound(sweep, limits, &board, me, progress);
    board.listed[me] = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLLED for (uint q = 0; q < 2; ++q) {
    if (QueryInPass(QueryInGroup(q)) >= sweep.queries) break;
    ListCrossings(sweep, maxima + q, &board, QueryInGroup(q), moves, lists);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (!has_query) return;
  // Memory is written fastest in whole sectors, so `first_fetched` is set though nothing reads it.
  progress->listed = board.listed[me];
  progress->deferred = progress->retired = progress->first_fetched = 0;
  if (sweep.first_query + QueryInPass(me) == 0) *tally = (Tally){0};
}
