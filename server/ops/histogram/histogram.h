#pragma once

#include "common/options.h"
#include "server/ops/operation.h"

namespace clserve {

// The outputs of a histogram, in order.
enum HistogramOutput {
  // uint64 [sizes of per_axis..., bins].
  kHistogramCounts,
  // uint64 [histograms, 3]: below, above, NaN.
  kHistogramUncounted,
  // float64 [bins + 1] for real bins, else [0].
  kHistogramEdges,
};

// Inputs: the tensor.
absl::StatusOr<OperationPtr> MakeHistogram(const TensorSpec& input, HistogramOptions options);

}  // namespace clserve
