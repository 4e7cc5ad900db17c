// The values of TERM, one for each kind of term that a metric can sum.
#pragma once

#define SQUARED_DIFFERENCE 0
#define NEGATED_PRODUCT 1
#define ABSOLUTE_DIFFERENCE 2
#define LARGEST_DIFFERENCE 3
#define P_NORM 4
#define DIFFERING_BITS 5

// Up to this many terms are summed in one chain; see distance.cl.
#define MAX_ONE_CHAIN 32
