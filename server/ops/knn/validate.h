// What k-NN refuses from types, shapes and options alone. All errors are INVALID_ARGUMENT.
#pragma once

#include <span>

#include "common/tensor.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/row_share.h"

namespace clserve::knn {

// Checks that such points can be searched under `options`, and describes them as a segment.
absl::StatusOr<SegmentSpec> CheckPoints(const TensorSpec& points,
                                        const std::optional<TensorSpec>& ids,
                                        const IndexOptions& options);

// `columns` must be empty, or have a different name for each of `d` coordinates.
absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns, int64_t d);
// The same for columns that are measured in the order given, and not matched to others by name. For
// the haversine metric, it also refuses names that put a longitude before a latitude.
absl::Status CheckColumns(absl::string_view field, std::span<const std::string> columns,
                          const Space& space);

// For each coordinate of the points, the number of the `given` column that has its name. Empty if
// no reordering is needed: the lists are equal, or either is empty. Both have passed CheckColumns.
// Errors call the given rows `what`, such as "queries".
absl::StatusOr<std::vector<uint32_t>> MatchColumns(std::span<const std::string> of_points,
                                                   std::span<const std::string> given,
                                                   absl::string_view what);

// What a search returns beside each neighbour's index.
enum class Measures { kDistances, kSums, kDistancesAndSums };

// What a search asks for, apart from its points and the number of its queries.
struct SearchSpec {
  // The types and shapes of the outputs: the indices, and then each measure.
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

// Checks that the queries and the options suit the points. `point_columns` have passed
// CheckColumns.
absl::StatusOr<SearchSpec> CheckSearch(const SegmentSpec& points,
                                       std::span<const std::string> point_columns,
                                       const TensorSpec& queries, const KnnOptions& options);

}  // namespace clserve::knn
