// The host's side of kernels/knn/radius/sink.cl, which describes the buffers.
#pragma once

#include "kernels/knn/radius/sink.h"
#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

struct Sink {
  // Launches a kernel that starts with SINK_PARAMETERS, on the points of `source`.
  absl::Status Launch(CommandQueue& queue, const Program& program, const char* kernel, Grid grid,
                      const Source& source, const auto&... rest) const {
    SinkArguments with_position = numbers;
    with_position.first_position = static_cast<uint32_t>(source.numbering.first_row);
    return queue.Launch(program, kernel, grid, with_position, bin_limits, query_limits, own,
                        source.eligible != nullptr ? source.eligible->bits : Buffer(),
                        source.numbering.origins, source.numbering.ids, weights, tallies, entries,
                        positions, log, logged, rest...);
  }

  SinkArguments numbers = {.bins = 1, .limbs = 1};
  Buffer bin_limits = {};
  Buffer query_limits = {};
  Buffer own = {};
  Buffer weights = {};
  Buffer tallies = {};
  Buffer entries = {};
  Buffer positions = {};
  Buffer log = {};
  Buffer logged = {};
};

}  // namespace clserve::knn
