// A score's "key" is an integer in the order of the scores, whether those are floats or integers.

// Lower than the key of any score.
#define NO_KEY INT_MIN

INLINE int KeyOf(uint score_bits, uint integers) {
  return integers || (int)score_bits >= 0 ? (int)score_bits : -(int)(score_bits & INT_MAX);
}

INLINE float FloatOfKey(int key) { return key < 0 ? -as_float(-(uint)key) : as_float(key); }
