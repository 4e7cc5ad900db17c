// What a solo walk notes of each query, so that its list can be made later with no second walk.
//
// The query at each place of the walk's order has kNotesPerQuery slots. The first has its number,
// and how many notes and pairs it has. Each of the others has the first position of a leaf, and a
// bit for each point there that pairs with the query. No note is empty.
//
// DIMS is d, and LEAF is the leaf size, 16 or 32.

#include "knn/radius/sink.cl"
#include "knn/tree/near_points.cl"

#define MAX_LEAVES (kNotesPerQuery - 1)

typedef struct __attribute__((aligned(8))) {
  uint start;
  uint bits;
} Note;

typedef struct __attribute__((aligned(8))) {
  uint query;
  ushort notes;
  ushort pairs;
} Heading;

// Where the slots of the query at `place` start. They are kNotingGroup apart, so that those of a
// work-group lie side by side.
INLINE size_t FirstSlotOf(uint place) {
  return (size_t)(place / kNotingGroup) * kNotesPerQuery * kNotingGroup + place % kNotingGroup;
}

INLINE void LoadQuery(global const Coordinate* queries, uint number, Coordinate* query) {
#pragma unroll
  for (uint axis = 0; axis < DIMS; ++axis) query[axis] = queries[(size_t)number * DIMS + axis];
}
