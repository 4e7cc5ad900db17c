// Powers that take a few instructions of float32, and so rule out most points before the Minkowski
// metric's own slow steps. RoughPower(x, p) is x^p for x >= 0 and p > 0, rounded down: by up to
// 0.2% of x and then 0.6% of the power. Only a power below 2^-100 may come out too large, as
// 2^-100.
//
// The logarithm is the exponent of x plus a cubic in its fraction. The power of two of that is put
// together in the same way from a quadratic. Each polynomial stays a little below its function.

// The low bits of a float near this are a whole number.
#define WHOLE_NUMBERS 0x1.8p23f

#define DEFINE_ROUGH_POWER(width)                                                            \
  INLINE float##width RoughPower##width(float##width x, float p) {                           \
    const uint##width bits = as_uint##width(x);                                              \
    const float##width exponent =                                                            \
        as_float##width(bits >> 23 | as_uint(WHOLE_NUMBERS)) - (WHOLE_NUMBERS + 127);        \
    const float##width m = as_float##width((bits & 0x7FFFFF) | as_uint(1.0f));               \
    const float##width cubic = fma(fma(fma(m, 0.1539f, -1.0295f), m, 3.0107f), m, -2.1352f); \
    const float##width logarithm = min(max(p * (exponent + cubic), -100.0f), 100.0f);        \
    const float##width whole = logarithm + WHOLE_NUMBERS;                                    \
    const float##width rest = logarithm - (whole - WHOLE_NUMBERS);                           \
    const float##width quadratic = fma(fma(rest, 0.2366f, 0.6992f), rest, 0.9974f);          \
    return as_float##width(as_uint##width(quadratic) + (as_uint##width(whole) << 23));       \
  }
DEFINE_ROUGH_POWER()
DEFINE_ROUGH_POWER(4)
DEFINE_ROUGH_POWER(16)

// The RoughPower of the size of each of some `differences` times `scale`.
#define ROUGH_TERM(width, differences, scale, p) \
  CONCAT(RoughPower, width)(CONCAT(convert_float, width)(fabs(differences) * (scale)), (p))

// A sum of `d` such terms in float32 is at most this many times their true sum.
#define ROUGH_SUM_EXCESS(d) (1 + ((d) + 8) * 0x1p-22f)
