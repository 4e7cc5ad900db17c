// What k-NN refuses from types, shapes and options alone. All errors are INVALID_ARGUMENT.
#pragma once

#include <span>

#include "common/tensor.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/row_share.h"

namespace clserve::knn {

absl::StatusOr<SegmentSpec> CheckPoints(const TensorSpec& points,
                                        const std::optional<TensorSpec>& ids,
                                        const IndexOptions& options);

// `columns` must be empty, or have a different name for each of `d` coordinates.
absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns, int64_t d);
// The same for names that are not matched to others, so that their order is the one that is
// measured. They must not show a longitude before a latitude.
absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns,
                          const Space& space);

// For each coordinate of the points, the `given` column that has its name. Empty if they are in the
// same order, or if either list is. Both have passed CheckColumns. `what` is such as "queries".
absl::StatusOr<std::vector<uint32_t>> MatchColumns(std::span<const std::string> of_points,
                                                   std::span<const std::string> given,
                                                   absl::string_view what);

// What a search returns beside each neighbour's index.
enum class Measures { kDistances, kSums, kDistancesAndSums };

// What a search asks for, apart from its points and the number of its queries.
struct SearchSpec {
  // Those of the indices and the measures.
  std::vector<TensorSpec> ResultSpecs(int64_t queries) const {
    std::vector<TensorSpec> specs = {{DataType::kInt64, {queries, k}}, {space.type, {queries, k}}};
    if (measures == Measures::kDistancesAndSums) specs.push_back(specs[1]);
    return specs;
  }
  // What a device makes of each sum. Where both measures are wanted, the host makes the distances.
  Report DeviceReport() const {
    return measures == Measures::kDistances ? space.rule().report : kReportSum;
  }

  Space space;
  IndexOptions options;
  DataType query_type = DataType::kFloat32;
  int64_t k = 1;
  // The largest sum that a neighbour may have.
  double limit = 0;
  // For each coordinate of the points, the column of the queries that has it. Empty if they are in
  // the same order.
  std::vector<uint32_t> query_columns;
  Measures measures = Measures::kDistances;
  // Only these rows are searched.
  RowShare share = {};
};

// `point_columns` have passed CheckColumns.
absl::StatusOr<SearchSpec> CheckSearch(const SegmentSpec& points,
                                       std::span<const std::string> point_columns,
                                       const TensorSpec& queries, const KnnOptions& options);

}  // namespace clserve::knn
