// The term of the Minkowski metric. A sum of powers would overflow or vanish for a large p, so the
// "sum" is the norm of the differences so far, which is also the distance.

#define JOIN_SUMS(width, query, a, b) CONCAT(JoinLanes, width)((a), (b), (query).p)
#define ADD_DIFFERENCE(width, sum, query, difference) JOIN_SUMS(width, query, sum, fabs(difference))

// A step is long, so it is compiled once for each width, and a CPU vectorises its loop.
static __attribute__((noinline)) real JoinLanes(real a, real b, double p) {
  return (real)JoinNorms(a, b, p);
}

#if CPU_SHAPE
#define JOIN_ONE_LANE JoinNorms
#define FOR_EACH_LANE _Pragma("clang loop vectorize(enable) unroll(disable)") for
#else
#define JOIN_ONE_LANE JoinLanes
#define FOR_EACH_LANE _Pragma("unroll") for
#endif

#define DEFINE_JOIN_LANES(width)                                         \
  static __attribute__((noinline))                                       \
  real##width JoinLanes##width(real##width a, real##width b, double p) { \
    union {                                                              \
      real##width all;                                                   \
      real lanes[width];                                                 \
    } x = {a}, y = {b};                                                  \
    FOR_EACH_LANE(int i = 0; i < width; ++i) {                           \
      x.lanes[i] = (real)JOIN_ONE_LANE(x.lanes[i], y.lanes[i], p);       \
    }                                                                    \
    return x.all;                                                        \
  }
DEFINE_JOIN_LANES(2)
DEFINE_JOIN_LANES(4)
DEFINE_JOIN_LANES(8)
DEFINE_JOIN_LANES(16)

// A rounded step may fall a little when its input grows. Each is within 16 roundoffs of the exact
// one, and no value passes through more than d of them, so this much less is a lower bound. However
// large d is, a norm is within a factor of 2^40 of its largest difference.
#if REAL_BYTES == 4
#define NORM_SLACK(d) ((d)*16 * (real)FLT_EPSILON)
#define SMALLEST_NORMAL FLT_MIN
#else
#define NORM_SLACK(d) ((d)*16 * (real)DBL_EPSILON)
#define SMALLEST_NORMAL DBL_MIN
#endif
#define LOWER_BOUND(sum_of_gaps, d) \
  max((sum_of_gaps)*max(1 - NORM_SLACK((real)(d)), (real)0x1p-40f) - (real)SMALLEST_NORMAL, (real)0)
