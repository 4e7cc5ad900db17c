// Decides from a sample whether a screen of short rows would be faster, and how short they are.
#pragma once

#include <optional>

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/axes.h"
#include "server/ops/knn/points.h"

namespace clserve::knn {

struct Shortening {
  ScreenFormat format;
  Axes axes;
  // As the sample predicts it.
  double inflation = 1;
};

// Whether screening full rows for `problem` takes so long that it is worth looking for short ones.
bool WorthLookingForAxes(const DeviceFacts& facts, const Problem& problem);

// The short rows that would be fastest for `queries` in searches like `problem`, with the time to
// build their screen, if they clearly beat `screens`. That screen takes no more memory than the
// first of those. Waits for the queue.
absl::StatusOr<std::optional<Shortening>> ChooseShortening(CommandQueue& queue,
                                                           const Points& points,
                                                           const Problem& problem,
                                                           std::span<const ScreenOption> screens,
                                                           int64_t queries);

}  // namespace clserve::knn
