// Histograms that have a mask, weights or several inputs. A plain histogram has quicker kernels of
// its own, which know of none of these.
#pragma once

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/histogram.h"

namespace clserve::histogram {

struct Coordinate {
  TensorSpec spec;
  Binning binning;
};

// The coordinates have one shape. `per_axis` holds distinct axes, none negative, and is empty if
// there are several coordinates. The inputs and outputs are those of histogram.h.
absl::StatusOr<OperationPtr> MakeTally(std::vector<Coordinate> coordinates,
                                       std::vector<int> per_axis, const WeightingSpecs& weighting,
                                       Shape counts_shape);

}  // namespace clserve::histogram
