#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// The outputs of a histogram, in order.
enum HistogramOutput {
  // uint64 [sizes of per_axis..., bins]; int64 or float64 with weights.
  kHistogramCounts,
  // uint64 [histograms, 3]: below, above, NaN.
  kHistogramUncounted,
  // For real bins, float64 [1, bins + 1], or [2, bins + 1] with the edges' remainders; else [1, 0].
  kHistogramEdges,
};

// The optional inputs of a histogram, which follow the others in this order.
struct WeightingSpecs {
  std::optional<TensorSpec> mask;
  std::optional<TensorSpec> weights;
};

// Inputs: the tensor, and those of `weighting`.
absl::StatusOr<OperationPtr> MakeHistogram(const TensorSpec& input, HistogramOptions options,
                                           const WeightingSpecs& weighting = {});

// Inputs: two or three coordinates, and those of `weighting`. The counts have an axis for each
// coordinate, and kHistogramEdges is the first of an output for each. A point that is in no bin is
// counted in any one of the uncounted slots.
absl::StatusOr<OperationPtr> MakeHistogramdd(const std::vector<TensorSpec>& inputs,
                                             HistogramddOptions options,
                                             const WeightingSpecs& weighting);

}  // namespace clserve
