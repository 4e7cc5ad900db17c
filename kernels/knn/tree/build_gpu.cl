// All but the walks, in the GPU shape. One program compiles sooner than two would.

#include "knn/tree/arrange.cl"
#include "knn/tree/split/gpu.cl"
