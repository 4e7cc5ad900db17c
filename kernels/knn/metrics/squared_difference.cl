// The term of the Euclidean, squared Euclidean, cosine and haversine metrics.

#define ADD_DIFFERENCE(width, sum, query, difference) fma((difference), (difference), (sum))
