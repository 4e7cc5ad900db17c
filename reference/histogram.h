#pragma once

#include <cstdint>
#include <vector>

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

struct HistogramAnswer {
  // uint64 [sizes of per_axis..., bins].
  Tensor counts;
  // Empty unless the bins are real bins.
  Edges edges;
  // One entry for each histogram.
  std::vector<uint64_t> below;
  std::vector<uint64_t> above;
  std::vector<uint64_t> nan;
};

// Counts one element at a time. The request must be one that the server accepts.
HistogramAnswer Histogram(const Tensor& input, const HistogramOptions& options = {});

}  // namespace clserve::reference
