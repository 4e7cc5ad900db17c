#pragma once

#include "server/ops/knn/search_operation.h"

namespace clserve::knn {

// The operation of MakeKnn for an index and queries that are given.
class IndexSearch : public SearchOperation {
 public:
  IndexSearch(const Corpus& corpus, SearchSpec spec, int64_t queries, bool with_positions)
      : SearchOperation(corpus, std::move(spec), queries), with_positions_(with_positions) {}

  const RowFilter& filter() const { return corpus_.filter(); }

  std::vector<TensorSpec> OutputSpecs() const override;
  std::vector<OutputRole> OutputRoles() const override;
  SearchOperationPtr Part(RowShare share) const override;
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override;
  absl::StatusOr<Outcome> Run(CommandQueue& queue, std::span<const ValuePtr> inputs) const override;
  std::string RowwiseKey() const override;
  OperationPtr Merged(std::span<const MergedPart> parts) const override;

 protected:
  const Snapshot& snapshot() const { return *corpus_.snapshot(); }
  // Turns the positions that are the first of the outputs into indices, and adds them as the last
  // if they were asked for.
  absl::Status ReplacePositionsByIndices(CommandQueue& queue, Outcome& outcome) const;

 private:
  const bool with_positions_;
};

// One run for waiting searches that differ only in their filters, none of which keeps all rows.
OperationPtr MergeFilteredSearches(const IndexSearch& first, std::span<const MergedPart> parts);

}  // namespace clserve::knn
