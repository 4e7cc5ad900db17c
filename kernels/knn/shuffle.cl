// The filter visits points by "position", in an order that looks random, so that the points seen so
// far are a fair sample however the rows are sorted.

// The row at `position`: a permutation of 0 to count - 1. Each step permutes the numbers below the
// next power of two, and repeating them leads back below `count`.
INLINE uint ShuffledRow(uint position, uint count) {
  const uint bits = 32 - clz(count);
  const uint mask = (1u << bits) - 1;
  const uint shift = (bits + 1) / 2;
  uint row = position;
  do {
    row = (row * 0x9E3779B1u + 0x7F4A7C15u) & mask;
    row = ((row ^ (row >> shift)) * 0x85EBCA6Bu) & mask;
    row = ((row ^ (row >> shift)) * 0xC2B2AE35u) & mask;
    row ^= row >> shift;
  } while (row >= count);
  return row;
}
