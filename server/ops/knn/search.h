#pragma once

#include "server/ops/knn/point_set.h"
#include "server/ops/operation.h"

namespace clserve::knn {

// The largest sum whose distance, as it would be reported, is at most `max_distance`.
double LimitOfSums(const Space& space, std::optional<double> max_distance);

// Those of the indices and the distances.
std::vector<TensorSpec> ResultSpecs(const Space& space, int64_t queries, int64_t k);

// How many queries of type `given` are searched at once. 0 if not even one fits.
int64_t QueriesPerTile(const DeviceFacts& facts, const PointsInfo& info, DataType given, int64_t k);

// Searches a tile of queries at a time, folding chunk after chunk into its best k. The details are
// a KnnReport.
absl::StatusOr<Outcome> SearchPoints(CommandQueue& queue, PointSet& points, Value& queries,
                                     int64_t k, double limit);

}  // namespace clserve::knn
