#pragma once

#include "common/array_options.h"
#include "server/ops/operation.h"

namespace clserve {

// The outputs of a histogram, in order.
enum HistogramOutput {
  // uint64 [sizes of per_axis..., bins].
  kHistogramCounts,
  // uint64 [histograms, 3]: below, above, NaN.
  kHistogramUncounted,
  // For real bins, float64 [1, bins + 1], or [2, bins + 1] with the edges' remainders; else [1, 0].
  kHistogramEdges,
};

// Inputs: the tensor.
absl::StatusOr<OperationPtr> MakeHistogram(const TensorSpec& input, HistogramOptions options);

}  // namespace clserve
