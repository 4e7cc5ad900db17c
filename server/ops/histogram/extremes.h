#pragma once

#include "server/ops/histogram/binning.h"
#include "server/ops/histogram/box.h"

namespace clserve::histogram {

// Of an input that has elements; 0 and 1 if none is finite. Waits for the queue.
absl::StatusOr<Extremes> FindExtremes(CommandQueue& queue, const TensorSpec& spec,
                                      const BoxReader& reader);

}  // namespace clserve::histogram
