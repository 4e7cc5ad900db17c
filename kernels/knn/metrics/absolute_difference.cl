// The term of the Manhattan metric.

#define ADD_DIFFERENCE(width, sum, query, difference) ((sum) + fabs(difference))
