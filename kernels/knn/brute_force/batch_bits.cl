// The Hamming distances of a batch of 16 queries from some points, for select_batch.cl.

INLINE uint16 Differing(local const Reals* batch, PointReals point, size_t j) {
  return as_uint16(batch[j]) ^ ((global const uint*)point)[j];
}

#if defined(__AVX512F__) && defined(HOST_HAS_VECTOR_POPCOUNT)

INLINE uint16 BitsInEachWord(uint16 words) {
  // A driver that does not know the processor will not use this instruction by itself.
  __asm__("vpopcntd %0, %0" : "+v"(words));
  return words;
}

INLINE void SumBatch(local const Reals* batch, global const Coordinate* query, PointReals* points,
                     uint d, Reals* sums) {
  uint16 totals[POINTS] = {0};
#pragma unroll 4
  for (size_t j = 0; j < d; ++j) {
    FOR_EACH_POINT(p) totals[p] += BitsInEachWord(Differing(batch, points[p], j));
  }
  FOR_EACH_POINT(p) sums[p] = convert_float16(as_int16(totals[p]));
}

#else

// Other CPUs take many steps to count the bits of a vector, so they count as seldom as they can.
// They first add eight words bit by bit, as the full adders of a circuit would, and then count the
// four that remain.

// The count in a byte grows by at most 8 for each word, and must stay below 256.
#define WORDS_PER_FLUSH 24

// `weight` times the number of bits in each byte.
INLINE uint16 BitsInEachByte(uint16 words, uint weight) {
#ifdef __AVX2__
  const uint4 of_nibbles = (uint4)(0x02010100, 0x03020201, 0x03020201, 0x04030302) * weight;
  const uint8 table = (uint8)(of_nibbles, of_nibbles);
#ifdef __AVX512BW__
  typedef char Bytes __attribute__((vector_size(64)));
#define AS_BYTES(values) __builtin_astype((values), Bytes)
#define LOOK_UP(nibbles) \
  as_uint16(__builtin_ia32_pshufb512(AS_BYTES((uint16)(table, table)), AS_BYTES(nibbles)))
#else
  typedef char Bytes __attribute__((vector_size(32)));
#define AS_BYTES(values) __builtin_astype((values), Bytes)
#define LOOK_UP_HALF(nibbles) as_uint8(__builtin_ia32_pshufb256(AS_BYTES(table), AS_BYTES(nibbles)))
#define LOOK_UP(nibbles) (uint16)(LOOK_UP_HALF((nibbles).lo), LOOK_UP_HALF((nibbles).hi))
#endif
  return LOOK_UP(words & 0x0F0F0F0Fu) + LOOK_UP(words >> 4 & 0x0F0F0F0Fu);
#else
  const uint16 pairs = words - (words >> 1 & 0x55555555u);
  const uint16 nibbles = (pairs & 0x33333333u) + (pairs >> 2 & 0x33333333u);
  return ((nibbles + (nibbles >> 4)) & 0x0F0F0F0Fu) * weight;
#endif
}

INLINE uint16 SumOfBytes(uint16 words) {
  const uint16 halves = (words & 0x00FF00FFu) + (words >> 8 & 0x00FF00FFu);
  return (halves & 0xFFFFu) + (halves >> 16);
}

// A full adder on each bit position: LowBit and Carry are the two bits of a + b + c.
#ifdef __AVX512F__
#define OF_THREE(a, b, c, table) \
  as_uint16(__builtin_ia32_pternlogd512_mask(as_int16(a), as_int16(b), as_int16(c), table, 0xFFFF))
INLINE uint16 LowBit(uint16 a, uint16 b, uint16 c) { return OF_THREE(a, b, c, 0x96); }
INLINE uint16 Carry(uint16 a, uint16 b, uint16 c) { return OF_THREE(a, b, c, 0xE8); }
#else
INLINE uint16 LowBit(uint16 a, uint16 b, uint16 c) { return a ^ b ^ c; }
INLINE uint16 Carry(uint16 a, uint16 b, uint16 c) { return (a & b) | ((a ^ b) & c); }
#endif

// Counts the differing bits in the eight words from `first` on, with a separate total in each byte.
INLINE uint16 CountEightWords(local const Reals* batch, PointReals point, size_t first) {
  uint16 x[8];
#pragma unroll
  for (uint j = 0; j < 8; ++j) x[j] = Differing(batch, point, first + j);
  const uint16 left = LowBit(x[0], x[1], x[2]);
  const uint16 right = LowBit(x[3], x[4], x[5]);
  const uint16 twos[3] = {Carry(x[0], x[1], x[2]), Carry(x[3], x[4], x[5]),
                          Carry(left, right, x[6])};
  return BitsInEachByte(x[7], 1) + BitsInEachByte(LowBit(left, right, x[6]), 1) +
         BitsInEachByte(LowBit(twos[0], twos[1], twos[2]), 2) +
         BitsInEachByte(Carry(twos[0], twos[1], twos[2]), 4);
}

INLINE void SumBatch(local const Reals* batch, global const Coordinate* query, PointReals* points,
                     uint d, Reals* sums) {
  uint16 totals[POINTS] = {0};
  for (size_t j = 0; j < d;) {
    const size_t end = min(j + WORDS_PER_FLUSH, (size_t)d);
    uint16 by_byte[POINTS] = {0};
    for (; j + 8 <= end; j += 8)
      FOR_EACH_POINT(p) by_byte[p] += CountEightWords(batch, points[p], j);
    for (; j < end; ++j)
      FOR_EACH_POINT(p) by_byte[p] += BitsInEachByte(Differing(batch, points[p], j), 1);
    FOR_EACH_POINT(p) totals[p] += SumOfBytes(by_byte[p]);
  }
  FOR_EACH_POINT(p) sums[p] = convert_float16(as_int16(totals[p]));
}

#endif
