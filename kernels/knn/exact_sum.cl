// The sum of one query and one point, by one work-item.

#include "knn/load.cl"

// The `count` < CHAINS values at `row`, then zeros, which leave a chain as it is.
#define TAIL_OF(Load, row, count)                                                                 \
  ({                                                                                              \
    real values[CHAINS];                                                                          \
    _Pragma("unroll") for (uint i = 0; i < CHAINS; ++i) values[i] = i < count ? Load(row, i) : 0; \
    vload16(0, values);                                                                           \
  })

INLINE real16 LoadTailOfReals(global const real* row, uint count) {
#ifdef __AVX2__
  union {
    real16 values;
    float8 words[REAL_BYTES / 2];
  } tail;
  for (int i = 0; i < REAL_BYTES / 2; ++i) {
    const int8 wanted = (int8)(0, 1, 2, 3, 4, 5, 6, 7) + 8 * i < (int)count * (REAL_BYTES / 4);
    tail.words[i] = __builtin_ia32_maskloadps256((const float8*)(size_t)row + i, wanted);
  }
  return tail.values;
#else
  return TAIL_OF(LoadReal, row, count);
#endif
}

INLINE real16 LoadTailOfPoints(global const Point* row, uint count) {
#if POINTS_ARE_REALS
  return LoadTailOfReals(row, count);
#else
  return TAIL_OF(LoadPoint, row, count);
#endif
}

// Adds a term to each chain, for the `count` <= CHAINS coordinates at `query`.
INLINE real16 AddToChains(real16 chains, global const Coordinate* query, real16 point, uint count,
                          bool near_end) {
#if RESIDUALS || HAS_PARAMETERS
#define QUARTER(j, part)                                                                \
  ({                                                                                    \
    const FourCoordinates four = LoadFourCoordinates(query, j, count, false, near_end); \
    ADD_TERM(4, chains.part, four, point.part);                                         \
  })
  return (real16)(QUARTER(0, lo.lo), QUARTER(4, lo.hi), QUARTER(8, hi.lo), QUARTER(12, hi.hi));
#undef QUARTER
#else
  const real16 of_query = near_end ? LoadTailOfReals(query, count) : LoadSixteenReals(query);
  return ADD_TERM(16, chains, of_query, point);
#endif
}

// For `d` up to MAX_ONE_CHAIN.
INLINE real SumOfOneChain(global const Coordinate* query, global const Point* point, uint d) {
  real sum = 0;
#if GPU_SHAPE
  // Each work-item reads a row of its own, so a load takes as long for one value as for four.
  if (d % 4 == 0) {
    typedef struct __attribute__((aligned(16))) {
      Coordinate at[4];
    } Aligned;
    for (uint j = 0; j < d; j += 4) {
      const real4 four = LoadAlignedPoints(point + j);
      const Aligned of_query = *(global const Aligned*)(query + j);
      sum = ADD_TERM(SCALAR, sum, of_query.at[0], four.x);
      sum = ADD_TERM(SCALAR, sum, of_query.at[1], four.y);
      sum = ADD_TERM(SCALAR, sum, of_query.at[2], four.z);
      sum = ADD_TERM(SCALAR, sum, of_query.at[3], four.w);
    }
    return sum;
  }
#endif
  for (uint j = 0; j < d; ++j) sum = ADD_TERM(SCALAR, sum, query[j], LoadPoint(point, j));
  return sum;
}

INLINE real ExactSum(global const Coordinate* query, global const Point* point, uint d) {
#if TERM == DIFFERING_BITS && CPU_SHAPE
  return CountDifferingBits(query, point, d);
#endif
  if (d <= MAX_ONE_CHAIN) return SumOfOneChain(query, point, d);
  real16 chains = 0;
  uint j = 0;
  for (; j + CHAINS <= d; j += CHAINS) {
    chains = AddToChains(chains, query + j, LoadSixteenPoints(point + j), CHAINS, false);
  }
  if (j < d) {
    chains = AddToChains(chains, query + j, LoadTailOfPoints(point + j, d - j), d - j, true);
  }
  return FoldChains(query, chains);
}
