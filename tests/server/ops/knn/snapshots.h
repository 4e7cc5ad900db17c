// Makes and searches snapshots directly on a command queue, without a server.
#pragma once

#include <array>

#include "server/ops/knn/knn.h"

namespace clserve {

// A snapshot with one segment for each of `parts`, which stand in for mapped files. With `ids`,
// each part has its own.
inline absl::StatusOr<SnapshotPtr> SnapshotOf(std::span<const Tensor> parts,
                                              const IndexOptions& options = {},
                                              std::span<const Tensor> ids = {}) {
  Snapshot snapshot{{.points = parts[0].spec, .options = options, .has_ids = !ids.empty()}};
  snapshot.info.points.shape[0] = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    RowLabels labels{parts[i].spec.shape[0], snapshot.info.points.shape[0]};
    if (!ids.empty()) labels.ids = Series{.rows = labels.rows, .values = ids[i].data};
    snapshot.info.points.shape[0] += labels.rows;
    ASSIGN_OR_RETURN(snapshot.segments.emplace_back(),
                     MakeSegment(Value::Mapped(parts[i]), std::move(labels), options));
  }
  return std::make_shared<const Snapshot>(std::move(snapshot));
}

inline absl::StatusOr<SnapshotPtr> LoadIndex(CommandQueue& queue, const Tensor& points,
                                             const IndexOptions& options = {}) {
  ASSIGN_OR_RETURN(SnapshotPtr snapshot, SnapshotOf({&points, 1}, options));
  RETURN_IF_ERROR(MakeIndexLoad(snapshot, /*start_an_index=*/true)->Run(queue, {}).status());
  return snapshot;
}

// The indices and the distances.
inline absl::StatusOr<std::array<Tensor, 2>> SearchSnapshot(CommandQueue& queue,
                                                            const SnapshotPtr& snapshot,
                                                            const Tensor& queries,
                                                            const KnnOptions& options) {
  ASSIGN_OR_RETURN(const OperationPtr search,
                   MakeKnn(knn::Corpus::OfIndex(snapshot).value(), queries.spec, options));
  ASSIGN_OR_RETURN(const Outcome outcome,
                   search->Run(queue, std::array{Value::Borrowing(queries)}));
  std::array<Tensor, 2> results;
  for (const int i : {0, 1}) {
    results[i] = Tensor::Allocate(outcome.outputs[i]->spec());
    RETURN_IF_ERROR(outcome.outputs[i]->ReadInto(queue, 0, results[i].data));
  }
  RETURN_IF_ERROR(queue.Finish());
  return results;
}

}  // namespace clserve
