// The term of the Hamming metric. Each float32 of a row stands for its 32 bits, and is only ever
// loaded and stored. Sums are whole numbers up to 2^24, so they are exact.

#define BITS_OF(width, values) CONCAT(as_uint, width)(values)

#define ADD_TERM(width, sum, query, point)        \
  ((sum) + TO_REALS(width, CONCAT(as_int, width)( \
                               popcount(BITS_OF(width, query) ^ BITS_OF(width, point)))))

#if CPU_SHAPE
// The whole sum, which is exact in any order, two words at a time.
INLINE real CountDifferingBits(global const real* query, global const real* point, uint d) {
  typedef ulong __attribute__((aligned(4))) TwoWords;
  uint count = d % 2 != 0 ? popcount(as_uint(query[d - 1]) ^ as_uint(point[d - 1])) : 0;
#pragma clang loop vectorize(disable) unroll_count(4)
  for (size_t j = 0; j < d / 2; ++j) {
    count += __builtin_popcountl(((global const TwoWords*)query)[j] ^
                                 ((global const TwoWords*)point)[j]);
  }
  return count;
}
#endif
