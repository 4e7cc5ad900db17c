// Applies rule.cl to each lane of two packets (primitives/view/gpu.cl). Narrow integers leave the
// GPU few instructions for each element, so they use NVIDIA's own where it has them.

#define WIDE(type) type
#include "arithmetic/rule.cl"
#include "primitives/view/gpu.cl"

#if defined(NVIDIA_SM80) && !OUT_IS_FLOAT && OUT_BYTES < 4 && !HAS_ZEROS
// Saturates two ints to OUT and shifts them into the low end of `word`, in one instruction.
INLINE uint PushSaturated(uint word, int high, int low) {
#if OUT_BYTES == 1 && OUT_IS_SIGNED
  __asm__("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
#elif OUT_BYTES == 1
  __asm__("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
#elif OUT_IS_SIGNED
  __asm__("cvt.pack.sat.s16.s32 %0, %1, %2;" : "=r"(word) : "r"(high), "r"(low));
#else
  __asm__("cvt.pack.sat.u16.s32 %0, %1, %2;" : "=r"(word) : "r"(high), "r"(low));
#endif
  return word;
}

// The product of a lane of bytes. A dot product of four, with three masked out, is quicker than
// taking both bytes from their words.
INLINE int MultiplyBytes(const Packet* a, const Packet* b, int lane) {
  const uint x = a->words[lane / 4] & 0xffu << lane % 4 * 8;
  const uint y = b->words[lane / 4];
  int product;
#if A_IS_SIGNED
  __asm__("dp4a.s32.s32 %0, %1, %2, 0;" : "=r"(product) : "r"(x), "r"(y));
#elif B_IS_SIGNED
  __asm__("dp4a.u32.s32 %0, %1, %2, 0;" : "=r"(product) : "r"(x), "r"(y));
#else
  __asm__("dp4a.u32.u32 %0, %1, %2, 0;" : "=r"(product) : "r"(x), "r"(y));
#endif
  return product;
}

INLINE Packet CombineLanes(const Packet* a, const Packet* b, Rule rule) {
  int results[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    results[lane] = OPERATOR == MULTIPLY && B_BYTES == 1 && METHOD != BY_LONG
                        ? ScaleProduct(MultiplyBytes(a, b, lane), rule)
                        : IntegerResult(LANE_AS(A, a, lane), LANE_AS(B, b, lane), rule);
  }
  Packet packet = {{0}};
  if (rule.saturates) {
#pragma unroll
    for (int lane = LANES - 2; lane >= 0; lane -= 2) {
      uint* word = packet.words + lane * OUT_BYTES / 4;
      *word = PushSaturated(*word, results[lane + 1], results[lane]);
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      SetLane(&packet, OUT_BYTES, lane, results[lane] & ((1 << 8 * OUT_BYTES) - 1));
    }
  }
  return packet;
}
#else
INLINE Packet CombineLanes(const Packet* a, const Packet* b, Rule rule) {
  Packet packet = {{0}};
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    // clang-format off
    union { ulong bits; OUT value; } result = {0};
    // clang-format on
    result.value = Result(LANE_AS(A, a, lane), LANE_AS(B, b, lane), rule);
    SetLane(&packet, OUT_BYTES, lane, result.bits);
  }
  return packet;
}
#endif

// With the rounding a constant, no lane has to branch on it.
INLINE Packet CombinePackets(const Packet* a, const Packet* b, Rule rule) {
  if (!ROUNDS || rule.rounding == kToNearestEven) {
    return CombineLanes(a, b, WithModes(rule, kToNearestEven, rule.saturates));
  }
  if (rule.rounding == kToNearestUp) {
    return CombineLanes(a, b, WithModes(rule, kToNearestUp, rule.saturates));
  }
  return CombineLanes(a, b, WithModes(rule, kToZero, rule.saturates));
}
