// The splits of rule.cl in the GPU shape.
//
// Large nodes are split a level at a time, and a work-group takes a share of one node. First
// bracket.cl finds a narrow range of keys in which the left child ends. Then divide.cl moves the
// points to below, within or above that bracket. The few within it fall on either side by chance,
// so the children's boxes may overlap by a sliver.
//
// A node whose points fit in one share gets one work-group, which splits all its descendants
// exactly: see subtrees.cl.

#include "knn/tree/split/bracket.cl"
#include "knn/tree/split/divide.cl"
#include "knn/tree/split/subtrees.cl"
