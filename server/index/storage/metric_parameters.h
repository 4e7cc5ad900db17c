// The options that a stored index keeps in a stored::MetricParameters.
#pragma once

#include "common/options.h"
#include "index/storage/manifest.pb.h"

namespace clserve {

// Leaves `message` as it is if format 1 can describe the distance.
template <typename Message>
void WriteMetricParameters(const IndexOptions& options, Message& message) {
  if (options.metric <= Metric::kInnerProduct && options.box.empty()) return;
  stored::MetricParameters& parameters = *message.mutable_metric_parameters();
  if (options.p) parameters.set_p(*options.p);
  parameters.set_degrees(options.degrees);
  parameters.mutable_box()->Assign(options.box.begin(), options.box.end());
}

inline void ReadMetricParameters(const stored::MetricParameters& parameters,
                                 IndexOptions& options) {
  if (parameters.has_p()) options.p = parameters.p();
  options.degrees = parameters.degrees();
  options.box.assign(parameters.box().begin(), parameters.box().end());
}

}  // namespace clserve
