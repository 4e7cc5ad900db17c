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
INLINE uint16 LanesThatImprove(Lanes sums, global const uint* rows, Neighbour worst) {
  const int16 earlier = *(global const uint16*)rows < RowOf(worst);
  return as_uint16(convert_int16(sums < SumOf(worst)) |
                   (convert_int16(sums == SumOf(worst)) & earlier));
}

INLINE uint NearestLane(Lanes bounds, global const uint* first_rows, uint first_node,
                        Neighbour worst, local uint* exchange) {
#if REAL_BYTES == 4
  const uint16 bits = as_uint16(bounds);
#else
  const uint16 bits = convert_uint16(as_ulong16(bounds) >> 32);
#endif
  const uint16 keys = (bits & -LANES) | LANE_NUMBERS;
  // Except in a near tie the nearest lane decides, and finding it need not wait for `worst`.
  const uint nearest = LeastOf(keys);
  const uint limit = LeadingBits(SumOf(worst));
  if (nearest / LANES > limit / LANES) return NO_LANE;
  if (nearest / LANES < limit / LANES) return nearest % LANES;
  const uint least = LeastOf(keys | ~LanesThatImprove(bounds, first_rows + first_node, worst));
  return least == NO_LANE ? NO_LANE : least % LANES;
}

// The lanes whose sums are at most `most`, as bits.
INLINE uint LanesWithin(Lanes sums, real most) {
  return UnionOf(as_uint16(convert_int16(sums <= most)) & LANE_BITS);
}

INLINE void Offer(Shortlist* best, Lanes sums, global const uint* rows, global const uint* eligible,
                  uint bits) {
  bits &= LanesWithin(sums, SumOf(best->worst));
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
