// Reads values of type SOURCE, as they were given.

#if SOURCE_IS_HALF
typedef float Given;
#define LOAD_GIVEN(source, i) vload_half(i, (global const half*)source)
#else
typedef SOURCE Given;
#define LOAD_GIVEN(source, i) source[i]
#endif

// The value from -length / 2 to length / 2 that differs from `x` by a multiple of `length`, which
// is infinite for an open axis. Every step is exact.
INLINE double Wrapped(double x, double length) {
  if (fabs(x) > length) x = fmod(x, length);
  return fabs(x) > length / 2 ? x - copysign(length, x) : x;
}
