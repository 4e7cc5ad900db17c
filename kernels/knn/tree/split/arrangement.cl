// How a work-group reads and moves its share of the points: up to POINTS_IN_SHARE consecutive
// positions, of which each work-item takes POINTS_PER_ITEM.

#include "knn/tree/layout.cl"

// A work-group has a work-item for each bin of a large node.
#define GROUP SPLIT_GROUP
// How many axes of a point move together.
#define MOVED_AXES 3

// `rows` and `placed` are as `rows` and `points` in layout.cl. With MOVES_POINTS the points move
// with their rows, so that every pass reads memory in order. Otherwise `placed` is null, and they
// are read from `data`, which is the points as they came, [n, d].
#define ARRANGEMENT_PARAMETERS                                                         \
  TreeShape shape, global const real *restrict data, global const uint *restrict rows, \
      global const real *restrict placed
#define ARRANGEMENT \
  { shape, data, rows, placed, 0, 0 }

typedef struct {
  TreeShape shape;
  global const real* data;
  global const uint* rows;
  global const real* placed;
  // Unless null, the point at position `start + i` is still stored at `start + order[i]`.
  local const ushort* order;
  uint start;
} Arrangement;

INLINE real StoredCoordinate(Arrangement points, uint position, uint axis) {
  const uint d = points.shape.d;
  return MOVES_POINTS ? points.placed[SlotOf(position, axis, d)]
                      : points.data[(size_t)points.rows[position] * d + axis];
}

INLINE real CoordinateAt(Arrangement points, uint position, uint axis) {
  if (points.order) position = points.start + points.order[position - points.start];
  return StoredCoordinate(points, position, axis);
}

#include "knn/tree/split/rule.cl"

#define FOR_EACH_OF_MINE(j) _Pragma("unroll") for (uint j = 0; j < POINTS_PER_ITEM; ++j)

// The j-th of this work-item's positions in a share. It may be past the share's end.
INLINE uint MyPosition(Range share, uint j) { return share.begin + j * GROUP + get_local_id(0); }

// The same, but always the position of some point, so that loads need no branch and overlap.
INLINE uint MyPositionToRead(Range share, uint j) {
  return min(MyPosition(share, j), share.end - 1);
}

INLINE ulong StoredKey(Arrangement points, uint position, Split split) {
  return KeyOf(StoredCoordinate(points, position, split.axis), points.rows[position], split);
}

// Copies the points that `order` lists at this work-item's places of a share to the positions `to`.
INLINE void MovePoints(Arrangement points, Range share, local const ushort* order, const uint* to,
                       global uint* new_rows, global real* new_placed) {
  const uint d = points.shape.d;
  uint from[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j)
  from[j] = min(share.begin + order[j * GROUP + get_local_id(0)], share.end - 1);
  uint rows[POINTS_PER_ITEM];
  FOR_EACH_OF_MINE(j) rows[j] = points.rows[from[j]];
  FOR_EACH_OF_MINE(j) {
    if (MyPosition(share, j) < share.end) new_rows[to[j]] = rows[j];
  }
  // Memory is faster if a block's axes are read and written at about the same time.
#pragma unroll 1
  for (uint first = 0; MOVES_POINTS && first < d; first += MOVED_AXES) {
    real values[POINTS_PER_ITEM][MOVED_AXES];
    FOR_EACH_OF_MINE(j) {
      global const real* source = points.placed + SlotOf(from[j], first, d);
#pragma unroll
      for (uint i = 0; i < MOVED_AXES; ++i) values[j][i] = first + i < d ? source[i * LANES] : 0;
    }
    FOR_EACH_OF_MINE(j) {
      global real* target = new_placed + SlotOf(to[j], first, d);
#pragma unroll
      for (uint i = 0; i < MOVED_AXES; ++i) {
        if (MyPosition(share, j) < share.end && first + i < d) target[i * LANES] = values[j][i];
      }
    }
  }
}
