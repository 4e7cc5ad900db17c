// The values of TERM, one for each kind of term that a metric can sum.
#pragma once

#define SQUARED_DIFFERENCE 0
#define NEGATED_PRODUCT 1

// Up to this many terms are summed in one chain; see distance.cl.
#define MAX_ONE_CHAIN 32
