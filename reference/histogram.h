#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/array_options.h"
#include "common/tensor.h"

namespace clserve::reference {

struct HistogramAnswer {
  // uint64 [sizes of per_axis..., bins]; int64 or float64 with weights.
  Tensor counts;
  // Empty unless the bins are real bins.
  Edges edges;
  // One entry for each histogram.
  std::vector<uint64_t> below;
  std::vector<uint64_t> above;
  std::vector<uint64_t> nan;
};

struct HistogramddAnswer {
  Tensor counts;
  std::vector<Edges> edges;
  uint64_t outside = 0;
};

struct HostWeighting {
  std::optional<Tensor> mask;
  std::optional<Tensor> weights;
};

// Each counts one element at a time. The request must be one that the server accepts.
HistogramAnswer Histogram(const Tensor& input, const HistogramOptions& options = {},
                          const HostWeighting& weighting = {});
HistogramddAnswer Histogramdd(const std::vector<Tensor>& inputs, const HistogramddOptions& options,
                              const HostWeighting& weighting = {});

}  // namespace clserve::reference
