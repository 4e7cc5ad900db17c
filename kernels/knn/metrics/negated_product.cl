// The term of the inner product, which is negated so that a smaller sum is nearer.

#define SIGNED_SUMS 1

#define ADD_TERM(width, sum, query, point) fma(-(query), (point), (sum))
