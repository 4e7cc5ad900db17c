// The bins of one run, ready for the kernels.
#pragma once

#include "absl/functional/function_ref.h"
#include "common/tensor.h"
#include "kernels/histogram/rule.h"
#include "server/opencl/command_queue.h"
#include "server/ops/histogram/binning.h"

namespace clserve::histogram {

struct Bins {
  Rule rule{};
  // The SearchTree of the edges. Null unless the rule is kTreeRule.
  Buffer tree;
  // The output kHistogramEdges.
  Tensor real_edges;
  // Whether no element can be below, above or NaN.
  bool cover_input = false;
};

// Prepares the bins for elements of `type`. `find_extremes` is called only if real bins leave out a
// bound.
absl::StatusOr<Bins> MakeBins(CommandQueue& queue, const Binning& binning, DataType type,
                              absl::FunctionRef<absl::StatusOr<Extremes>()> find_extremes);

// The most that `Bins::tree` takes.
size_t MostTreeBytes(const Binning& binning);

// The type and shape of `Bins::real_edges`.
TensorSpec EdgesSpec(const Binning& binning, DataType type);

}  // namespace clserve::histogram
