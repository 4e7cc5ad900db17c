// Decides from a sample whether a screen of short rows would be faster, and how short they are.
#pragma once

#include <optional>

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/short_rows/find_axes.h"

namespace clserve::knn {

// The short rows that were chosen for some points.
struct Shortening {
  ScreenFormat format;
  Axes axes;
  // The screen's inflation, as the sample predicts it.
  double inflation = 1;
};

// Whether screening full rows for `problem` takes so long that it is worth looking for short ones.
bool WorthLookingForAxes(const DeviceFacts& facts, const Problem& problem);

// Chooses the short rows that would be fastest for a total of `queries`, in searches like
// `problem`, counting the time to build their screen. Empty unless they clearly beat `screens`.
// Their screen takes no more memory than the first of those. Waits for the queue.
absl::StatusOr<std::optional<Shortening>> ChooseShortening(CommandQueue& queue,
                                                           const Points& points,
                                                           const Problem& problem,
                                                           std::span<const ScreenOption> screens,
                                                           int64_t queries);

}  // namespace clserve::knn
