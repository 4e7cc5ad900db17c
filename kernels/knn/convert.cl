// Checks a dense array of SOURCE and rounds it to REAL, the search type. A bad value becomes 0, so
// that a search queued behind this kernel is harmless.

#include "kernels/knn/findings.h"
#include "knn/given.cl"
#include "primitives/elements.cl"

INLINE bool IsFinite(Given value) {
#if SOURCE_IS_FLOAT
  return isfinite(value);
#else
  return true;
#endif
}

// Whether this is an integer with more significant bits than a double has.
INLINE bool IsInexact(Given value) {
#if SOURCE_BYTES == 8 && !SOURCE_IS_FLOAT
  const ulong magnitude = abs(value);
  const uint leading_zeros = clz(magnitude);
  return leading_zeros < 11 && magnitude << (leading_zeros + 53) != 0;
#else
  return false;
#endif
}

// What is lost when `value` becomes `rounded`. Every step is exact.
INLINE double RemainderOf(Given value, REAL rounded) {
#if SOURCE_BYTES == 8 && !SOURCE_IS_FLOAT
  const Given low = value & 0xFFFFFFFF;
  return ((double)(value - low) - rounded) + (double)low;
#else
  return (double)value - rounded;
#endif
}

// Whether REAL cannot hold every value of SOURCE.
#define MAY_ROUND (SOURCE_IS_FLOAT ? SOURCE_BYTES > REAL_BYTES : SOURCE_BYTES >= REAL_BYTES)

// `target` is null if the values are only to be checked. `findings` must be cleared beforehand,
// unless there is a single work-group, which does so itself. A work-item has AT_ONCE loads under
// way.
kernel void Convert(global const SOURCE* restrict source, ulong count, uint d, double largest,
                    double sizeable, uint notes_sizes, uint must_be_exact,
                    global REAL* restrict target, global Findings* findings) {
  if (get_num_groups(0) == 1 && get_local_id(0) == 0) *findings = (Findings){0};
  barrier(CLK_GLOBAL_MEM_FENCE);
  // This loop has no branch on the data. A second loop finds the row and the kind of a fault, if
  // there is one.
  uint any_bad = 0, any_nonzero = 0, any_sizeable = 0, any_rounded = 0;
  const ulong stride = (count + AT_ONCE - 1) / AT_ONCE;
  FOR_EACH_ELEMENT(first, stride) {
    Given values[AT_ONCE];
#pragma unroll
    for (uint j = 0; j < AT_ONCE; ++j) {
      const ulong i = first + j * stride;
      values[j] = j == 0 || i < count ? LOAD_GIVEN(source, i) : 0;
    }
#pragma unroll
    for (uint j = 0; j < AT_ONCE; ++j) {
      const ulong i = first + j * stride;
      const Given given = values[j];
      const REAL size = fabs((REAL)given);
      const bool fits = size <= (REAL)largest;
      any_bad |= !fits | IsInexact(given);
      any_nonzero |= size > 0;
      any_sizeable |= size >= (REAL)sizeable;
      if (MAY_ROUND) any_rounded |= RemainderOf(given, (REAL)given) != 0;
      if (target && (j == 0 || i < count)) target[i] = fits ? (REAL)given : 0;
    }
  }
  // A GPU runs these stores to one word one after another, so they are made only if they are
  // wanted.
  if (notes_sizes && any_nonzero) findings->any_nonzero = 1;
  if (notes_sizes && any_sizeable) findings->any_sizeable = 1;
  if (any_rounded) findings->any_rounded = 1;
  if (!any_bad) return;

  FOR_EACH_ELEMENT(first, stride) {
    for (ulong i = first; i < count; i += stride) {
      const Given given = LOAD_GIVEN(source, i);
      const bool fits = fabs((REAL)given) <= (REAL)largest;
      if (fits && !(must_be_exact && IsInexact(given))) continue;
      NoteFault(fits              ? &findings->inexact
                : IsFinite(given) ? &findings->too_large
                                  : &findings->not_finite,
                i / d);
      // Whatever else this work-item has comes later.
      if (i == first) return;
      break;
    }
  }
}

// Splits each value, which has been checked, into its nearest REAL and the remainder: the
// Coordinate that difference.cl has with RESIDUALS.
kernel void SplitValues(global const SOURCE* restrict source, ulong count,
                        global double2* restrict pairs) {
  FOR_EACH_ELEMENT(i, count) {
    const Given given = LOAD_GIVEN(source, i);
    pairs[i] = (double2)((REAL)given, RemainderOf(given, (REAL)given));
  }
}
