#pragma once

#include <optional>
#include <span>

#include "server/base/budget.h"
#include "server/ops/knn/knn.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve {

// What a search found in a share of the rows, in host memory. It has one of three forms:
//
//   the nearest   `numbers` and `sums` of [m, k], with -1 at infinity where there is no neighbour
//   lists         `numbers` and `sums` end to end, and their m + 1 offsets as `counts`
//   counts        `counts` alone
struct PartResult {
  size_t bytes() const;

  // These two are int64.
  std::optional<Tensor> counts = {};
  std::optional<Tensor> numbers = {};
  std::optional<Tensor> sums = {};
  KnnReport report = {};
};

// Merges `parts`, which have the same form and no row in common. Counts add up, and neighbours are
// ordered by their sums and then their numbers.
absl::StatusOr<PartResult> MergeParts(std::span<const PartResult> parts, Budget& budget);

}  // namespace clserve
