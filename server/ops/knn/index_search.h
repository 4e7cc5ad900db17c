#pragma once

#include "server/ops/knn/search_operation.h"

namespace clserve::knn {

// The operation of MakeIndexSearch.
class IndexSearch : public SearchOperation {
 public:
  IndexSearch(SnapshotPtr snapshot, SearchSpec spec, int64_t queries, RowFilter filter,
              bool with_positions)
      : SearchOperation(SegmentsOf(*snapshot), std::move(spec), queries),
        snapshot_(std::move(snapshot)),
        filter_(std::move(filter)),
        with_positions_(with_positions) {}

  const RowFilter& filter() const { return filter_; }

  std::vector<TensorSpec> OutputSpecs() const override;
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override;
  absl::StatusOr<Outcome> Run(CommandQueue& queue, std::span<const ValuePtr> inputs) const override;
  std::string RowwiseKey() const override;
  OperationPtr Merged(std::span<const MergedPart> parts) const override;

 protected:
  // A value in host memory of the budget. Waits for the queue.
  static absl::StatusOr<Tensor> ReadToHost(CommandQueue& queue, Value& value);
  // Puts the indices of the rows at `positions` first among the outputs, and the positions
  // themselves last if they were asked for.
  absl::Status PutIndices(CommandQueue& queue, Tensor positions, Outcome& outcome) const;

  const SnapshotPtr snapshot_;

 private:
  const RowFilter filter_;
  const bool with_positions_;
};

// One run for waiting searches that differ only in their filters, none of which keeps all rows.
OperationPtr MergeFilteredSearches(const IndexSearch& first, std::span<const MergedPart> parts);

}  // namespace clserve::knn
