// Checks a dense array of SOURCE and rounds it to REAL, the search type. A work-item takes elements
// one at a time. A bad value becomes 0, so that a search queued behind this kernel is harmless.

#include "knn/elements.cl"
#include "knn/findings.cl"

#if SOURCE_IS_HALF
typedef float Given;
#define LOAD_GIVEN(source, i) vload_half(i, (global const half*)source)
#else
typedef SOURCE Given;
#define LOAD_GIVEN(source, i) source[i]
#endif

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

// `target` is null when the source is used as it is. A lone work-group clears `findings` itself.
kernel void Convert(global const SOURCE* source, ulong count, uint d, double largest,
                    double sizeable, uint are_points, global REAL* target,
                    global Findings* findings) {
  if (get_num_groups(0) == 1 && get_local_id(0) == 0) *findings = (Findings){0};
  barrier(CLK_GLOBAL_MEM_FENCE);
  bool blamed = false;
  REAL peak = 0;
  FOR_EACH_ELEMENT(i, count) {
    const Given given = LOAD_GIVEN(source, i);
    const REAL value = (REAL)given;
    const REAL size = fabs(value);
    const bool fits = size <= (REAL)largest;
    if (!blamed && (!fits || (are_points && IsInexact(given)))) {
      blamed = true;
      Blame(fits              ? &findings->inexact
            : IsFinite(given) ? &findings->too_large
                              : &findings->not_finite,
            i / d);
    }
    peak = size > peak ? size : peak;
    if (target) target[i] = fits ? value : 0;
  }
  if (!are_points) return;
  if (peak > 0) findings->any_nonzero = 1;
  if (peak >= (REAL)sizeable) findings->any_sizeable = 1;
}
