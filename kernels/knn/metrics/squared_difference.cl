// The term of the Euclidean, squared Euclidean and cosine metrics. No sum falls when one difference
// grows in size, so the same steps on the gaps to a box give a lower bound for every point in it.

// Sums are not negative, which saves some steps in comparing them.
#define SIGNED_SUMS 0

#define ADD_TERM(width, sum, query, point) \
  fma(DIFFERENCE(width, query, point), DIFFERENCE(width, query, point), (sum))
