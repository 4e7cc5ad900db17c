// The weights of one side of pair counts.
#pragma once

#include "server/ops/knn/radius/radius.h"
#include "server/ops/knn/segments/scope.h"
#include "server/ops/knn/segments/snapshot.h"

namespace clserve::knn {

// By default every weight is 1.
struct Weights {
  // Puts float64 `weights` on the device, and finds as few limbs as hold them all, up to MAX_LIMBS.
  // Waits for the queue. `field` names them if one is not finite.
  static absl::StatusOr<Weights> Of(CommandQueue& queue, Value& weights, absl::string_view field);

  // The low bits of each weight that the limbs leave out, as weights of their own. Waits for the
  // queue.
  absl::StatusOr<Weights> Remainders(CommandQueue& queue) const;
  // No weight is larger in size.
  ExactNumber largest() const;

  Buffer values = {};
  uint64_t count = 0;
  // As in SinkArguments.
  double scale = 1;
  uint32_t limbs = 1;
  // What the limbs leave out of a weight is smaller than this. It is 0 if they hold every bit.
  double largest_remainder = 0;
};

// `rows` is how many values there must be. `index` is null if there can be no attribute.
absl::Status CheckWeights(const WeightsTerms& weights, absl::string_view field, int64_t rows,
                          const IndexInfo* index);

// The float64 weight at each position of `snapshot`, which is 0 for rows outside `scope`. Without
// an attribute, `given` has one for each live row.
absl::StatusOr<ValuePtr> WeightsByPosition(CommandQueue& queue, const Snapshot& snapshot,
                                           const Scope& scope, const WeightsTerms& terms,
                                           const ValuePtr& given, absl::string_view field);

}  // namespace clserve::knn
