// The term of the Chebyshev metric, whose "sum" is a maximum.

#define JOIN_SUMS(width, query, a, b) max((a), (b))
#define ADD_DIFFERENCE(width, sum, query, difference) max((sum), fabs(difference))
