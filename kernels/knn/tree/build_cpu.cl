// All but the walks, in the CPU shape. One program compiles sooner than two would.

#include "knn/tree/arrange.cl"
#include "knn/tree/split/cpu.cl"
