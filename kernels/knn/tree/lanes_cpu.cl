// What wide_walk.cl needs in the CPU shape, where the lanes are those of a vector.

#include "knn/shortlist.cl"

typedef real16 Lanes;

#define LANE_NUMBERS (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define LANE_BITS ((uint16)1 << LANE_NUMBERS)

INLINE uint LeastOf(uint16 values) {
  const uint8 eight = min(values.lo, values.hi);
  const uint4 four = min(eight.lo, eight.hi);
  const uint2 two = min(four.lo, four.hi);
  return min(two.x, two.y);
}

INLINE uint UnionOf(uint16 values) {
  const uint8 eight = values.lo | values.hi;
  const uint4 four = eight.lo | eight.hi;
  const uint2 two = four.lo | four.hi;
  return two.x | two.y;
}

INLINE Lanes LoadLanes(global const real* values) { return *(global const Lanes*)values; }

INLINE void LoadSides(global const real* sides, Lanes* low, Lanes* high) {
  const Lanes a = LoadLanes(sides);
  const Lanes b = LoadLanes(sides + LANES);
  *low = (Lanes)(a.even, b.even);
  *high = (Lanes)(a.odd, b.odd);
}

INLINE Lanes KeepLanes(Lanes bounds, uint bits) {
#if REAL_BYTES == 4
  return (LANE_BITS & bits) != 0 ? bounds : (Lanes)NAN;
#else
  return convert_long16(LANE_BITS & bits) != 0 ? bounds : (Lanes)NAN;
#endif
}

// MayImprove for each lane, as all ones or zero.
INLINE uint16 LanesThatImprove(Lanes sums, global const uint* rows, const Shortlist* best) {
  const int16 earlier = *(global const uint16*)rows < RowOf(best->worst);
  return as_uint16(convert_int16(sums < SumOf(best->worst)) |
                   (convert_int16(sums == SumOf(best->worst)) & earlier));
}

INLINE uint NearestLane(Lanes bounds, global const uint* first_rows, uint first_node,
                        const Shortlist* best) {
#if REAL_BYTES == 4
  const uint16 bits = as_uint16(bounds);
#else
  const uint16 bits = convert_uint16(as_ulong16(bounds) >> 32);
#endif
  const uint16 keys = (bits & -LANES) | LANE_NUMBERS;
  // Except in a near tie the nearest lane decides, and finding it need not wait for `best`.
  const uint nearest = LeastOf(keys);
  const uint worst = LeadingBits(SumOf(best->worst));
  if (nearest / LANES > worst / LANES) return NO_LANE;
  if (nearest / LANES < worst / LANES) return nearest % LANES;
  const uint least = LeastOf(keys | ~LanesThatImprove(bounds, first_rows + first_node, best));
  return least == NO_LANE ? NO_LANE : least % LANES;
}

INLINE void Offer(Shortlist* best, Lanes sums, global const uint* rows, global const uint* eligible,
                  uint bits) {
  bits &= UnionOf(as_uint16(convert_int16(sums <= SumOf(best->worst))) & LANE_BITS);
  if (bits == 0) return;
  real each[LANES];
  vstore16(sums, 0, each);
  do {
    const uint lane = HighestBit(bits & -bits);
    bits &= bits - 1;
    if (MAY_BE_NEIGHBOUR(eligible, rows[lane]))
      Consider(best, MakeNeighbour(each[lane], rows[lane]));
  } while (bits != 0);
}
