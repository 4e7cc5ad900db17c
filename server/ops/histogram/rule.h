// From a request's bins to what the kernels need to find the bin of a value.
#pragma once

#include "common/array_options.h"
#include "common/bytes.h"
#include "kernels/histogram/rule.h"
#include "server/ops/histogram/even_edges.h"

namespace clserve::histogram {

// The quickest rule that is exact for elements of `type`.
Rule MakeRule(const IntegerBins& bins, DataType type);
Rule MakeRule(const Edges& edges, DataType type);
// For `bins` whose edges AreFarApart, and any type but the 64-bit integers.
Rule MakeRule(const EvenEdges& edges, int64_t bins);

// Whether every value of `type` falls in a bin.
bool Covers(const Rule& rule, DataType type);

// For kTreeRule, the inner edges as a complete binary tree: the root is at 1, and the children of i
// at 2i and 2i + 1. The nodes of one level lie together, so searches side by side touch few cache
// lines. They are rounded up to the kernel's type Comparable, which holds every value of `type`, so
// that no comparison with such a value changes.
Bytes SearchTree(const Edges& edges, DataType type);

}  // namespace clserve::histogram
