// The least and greatest finite values of `count` elements from `first_element` on, which is a
// multiple of 16. Each group writes the pair for its share of the vectors; without a finite
// value, the least is above the greatest.
//
// With MASKED, only elements whose byte of the mask is not 0 count, and they may start anywhere.

#if CPU_SHAPE || T_BYTES == 1
#define LANES 16
#elif T_BYTES == 2
#define LANES 8
#elif T_BYTES == 4
#define LANES 4
#else
#define LANES 2
#endif

#if T_IS_HALF
#define NUMBER float
#define LOAD_ONE(index, source) vload_half(index, (global const half*)(source))
#if MASKED
#define LOAD_VECTOR(index, source) CONCAT(vload_half, LANES)(index, (global const half*)(source))
#else
#define LOAD_VECTOR(index, source) CONCAT(vloada_half, LANES)(index, (global const half*)(source))
#endif
#else
#define NUMBER T
#define LOAD_ONE(index, source) (source)[index]
#if GPU_SHAPE && !MASKED
#define LOAD_VECTOR(index, source) ((global const Vector*)(source))[index]
#else
#define LOAD_VECTOR(index, source) CONCAT(vload, LANES)(index, source)
#endif
#endif
typedef CONCAT(NUMBER, LANES) Vector;

// The 64-bit type that holds every value of T.
#if T_IS_FLOAT
#define WIDEST double
#elif T_IS_SIGNED
#define WIDEST long
#else
#define WIDEST ulong
#endif
typedef WIDEST Widest;
// The least and the greatest.
typedef CONCAT(WIDEST, 2) Pair;

INLINE void Include(Vector values, Vector mask, Vector* least, Vector* greatest) {
  // An infinity becomes NaN, which loses every comparison.
  if (T_IS_FLOAT) values += values - values;
  *least = values < *least && mask != (Vector)0 ? values : *least;
  *greatest = values > *greatest && mask != (Vector)0 ? values : *greatest;
}

INLINE Pair Union(Pair a, Pair b) { return (Pair)(min(a.x, b.x), max(a.y, b.y)); }

kernel GROUP_OF(GROUP) void Extremes(global const T* restrict input, ulong first_element,
                                     uint count, global Pair* extremes,
                                     global const uchar* restrict mask, ulong first_mask) {
  input += first_element;
  const uint item = get_local_id(0);
#if T_IS_FLOAT
  Vector least = INFINITY;
  Vector greatest = -INFINITY;
#elif MASKED
  Vector greatest = (T)(T_IS_SIGNED ? 1UL << (8 * T_BYTES - 1) : 0);
  Vector least = ~greatest;
#else
  Vector least = input[0];
  Vector greatest = least;
#endif
  const uint share = (count / LANES / get_num_groups(0) / GROUP + 1) * GROUP;
  const uint begin = get_group_id(0) * share;
  const uint end = min(begin + share, count / LANES);
#pragma unroll 4
  for (uint i = begin + item; i < end; i += GROUP) {
    Vector counted = 1;
    if (MASKED) {
      counted = CONCAT(CONCAT(convert_, NUMBER), LANES)(CONCAT(vload, LANES)(i, mask + first_mask));
    }
    Include(LOAD_VECTOR(i, input), counted, &least, &greatest);
  }
  for (uint i = count - count % LANES + item; i < count; i += GROUP) {
    Include(LOAD_ONE(i, input), (NUMBER)(MASKED ? mask[first_mask + i] : 1), &least, &greatest);
  }

  NUMBER lows[LANES];
  NUMBER highs[LANES];
  CONCAT(vstore, LANES)(least, 0, lows);
  CONCAT(vstore, LANES)(greatest, 0, highs);
  Pair own = (Pair)((Widest)lows[0], (Widest)highs[0]);
#pragma unroll
  for (uint lane = 1; lane < LANES; ++lane) {
    own = Union(own, (Pair)((Widest)lows[lane], (Widest)highs[lane]));
  }

  local Pair pairs[GROUP];
  pairs[item] = own;
  for (uint step = GROUP / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < step) pairs[item] = Union(pairs[item], pairs[item + step]);
  }
  if (item == 0) extremes[get_group_id(0)] = pairs[0];
}
