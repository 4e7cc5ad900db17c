// Lets the server link until the search is there.
#include "server/ops/knn/knn.h"

namespace clserve {

[[gnu::weak]] absl::StatusOr<OperationPtr> MakeIndexBuild(const TensorSpec&, const std::optional<TensorSpec>&, const IndexOptions&) { return absl::UnimplementedError("k-NN"); }
[[gnu::weak]] absl::StatusOr<OperationPtr> MakeIndexSearch(KnnIndexPtr, const TensorSpec&, const KnnOptions&) { return absl::UnimplementedError("k-NN"); }
[[gnu::weak]] absl::StatusOr<OperationPtr> MakePointsSearch(const TensorSpec&, const IndexOptions&, const TensorSpec&, const KnnOptions&) { return absl::UnimplementedError("k-NN"); }

}  // namespace clserve
