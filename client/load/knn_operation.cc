#include "client/load/knn_operation.h"

#include <algorithm>

#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::load {
namespace {

// Coordinates that Solve visits, unless one query of each case takes more.
constexpr int64_t kScanBudget = int64_t{1} << 27;
constexpr int64_t kMaxScannedQueries = 64;
constexpr int64_t kRemeasuredQueries = 8;

reference::Neighbours RowOf(const reference::Neighbours& all, int64_t row) {
  return {RowsOf(all.indices, row, 1), RowsOf(all.distances, row, 1)};
}

Tensor Stack(const std::vector<Tensor>& rows) {
  Tensor matrix = Tensor::Allocate({rows[0].spec.dtype, {std::ssize(rows), rows[0].spec.shape[1]}});
  std::byte* next = matrix.data.data();
  for (const Tensor& row : rows) next = std::copy_n(row.data.data(), row.data.size(), next);
  return matrix;
}

std::string CompareNeighbours(const reference::Neighbours& found,
                              const reference::Neighbours& expected) {
  std::string difference = FindDifference(found.indices, expected.indices);
  if (!difference.empty()) return "indices: " + difference;
  difference = FindDifference(found.distances, expected.distances);
  return difference.empty() ? "" : "distances: " + difference;
}

}  // namespace

std::string CheckShapes(const reference::Neighbours& found, const Shape& shape) {
  if (found.indices.spec == TensorSpec{DataType::kInt64, shape} &&
      found.distances.spec.shape == shape) {
    return "";
  }
  return absl::StrCat("got ", found.indices.spec.ToString(), " and ",
                      found.distances.spec.ToString(), " for ", FormatShape(shape));
}

KnnOperation::KnnOperation(const WorkloadOptions& options, Random& random)
    : Operation({{options.points.dtype, {options.queries, options.points.shape[1]}}}, random),
      points_(RandomTensor(options.points, random)),
      options_{.k = options.k},
      metric_(options.index_options.metric) {}

absl::StatusOr<Answer> KnnOperation::Call(const Request& request) const {
  ASSIGN_OR_RETURN(KnnResult result,
                   request.client.Knn(request.index, request.inputs[0], options_, request.call));
  return Answer{.outputs = {std::move(result.indices), std::move(result.distances)},
                .execution = std::move(result.execution),
                .find_mistake = std::bind_front(&KnnOperation::FindMistake, this)};
}

void KnnOperation::Solve() {
  const int64_t queries = cases()[0][0].spec.shape[0];
  const int64_t count = std::clamp<int64_t>(kScanBudget / points_.spec.elements() / cases().size(),
                                            1, std::min(queries, kMaxScannedQueries));
  // Spread evenly, and ending with the last query, which a tile's edge is likeliest to spoil.
  for (int64_t i = 1; i <= count; ++i) scanned_.push_back(i * queries / count - 1);
  std::vector<Tensor> rows;
  for (const std::vector<Tensor>& inputs : cases()) {
    for (const int64_t query : scanned_) rows.push_back(RowsOf(inputs[0], query, 1));
  }
  expected_ = reference::Knn(points_, Stack(rows), options_, metric_);
}

std::string KnnOperation::FindMistake(size_t which_case, const std::vector<Tensor>& outputs,
                                      Random& random) const {
  const Tensor& queries = cases()[which_case][0];
  const Shape shape = {queries.spec.shape[0], options_.k};
  const reference::Neighbours found{outputs[0], outputs[1]};
  if (std::string mistake = CheckShapes(found, shape); !mistake.empty()) return mistake;
  for (size_t i = 0; i < scanned_.size(); ++i) {
    const std::string mistake = CompareNeighbours(
        RowOf(found, scanned_[i]), RowOf(expected_, which_case * scanned_.size() + i));
    if (!mistake.empty()) return absl::StrCat("query ", scanned_[i], ", ", mistake);
  }
  for (int64_t i = 0; i < std::min<int64_t>(kRemeasuredQueries, shape[0] - scanned_.size()); ++i) {
    const int64_t query = std::uniform_int_distribution<int64_t>(0, shape[0] - 1)(random);
    const std::string mistake = RemeasureRow(RowsOf(queries, query, 1), RowOf(found, query));
    if (!mistake.empty()) return absl::StrCat("query ", query, ", ", mistake);
  }
  return "";
}

std::string KnnOperation::RemeasureRow(const Tensor& query,
                                       const reference::Neighbours& found) const {
  // In the order of the index, so that ties fall as they do there.
  const std::span<const int64_t> indices = found.indices.As<int64_t>();
  // If `k` exceeds the number of points, the last places have no neighbour.
  const int64_t neighbours = std::min(options_.k, points_.spec.shape[0]);
  std::vector<int64_t> rows(indices.begin(), indices.begin() + neighbours);
  std::sort(rows.begin(), rows.end());
  if (rows.front() < 0 || rows.back() >= points_.spec.shape[0] ||
      std::adjacent_find(rows.begin(), rows.end()) != rows.end()) {
    return "indices: one is repeated or out of range";
  }
  std::vector<Tensor> candidates;
  candidates.reserve(rows.size());
  for (const int64_t row : rows) candidates.push_back(RowsOf(points_, row, 1));
  const reference::Neighbours expected =
      reference::Knn(Stack(candidates), query, options_, metric_);
  for (int64_t& index : expected.indices.As<int64_t>().first(neighbours)) index = rows[index];
  return CompareNeighbours(found, expected);
}

}  // namespace clserve::load
