#pragma once

#include "server/ops/knn/search_operation.h"

namespace clserve::knn {

// The operation that MakeKnn returns for an index, if the caller gives the queries.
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
  // The first output holds positions. This replaces them by indices, and appends the positions as
  // the last output if they were asked for.
  absl::Status ReplacePositionsByIndices(CommandQueue& queue, Outcome& outcome) const;

 private:
  const bool with_positions_;
};

// Returns one operation that answers several waiting searches, which differ only in their filters.
// None of the filters may keep all rows. shared_pass.cc explains the method.
OperationPtr MergeFilteredSearches(const IndexSearch& first, std::span<const MergedPart> parts);

}  // namespace clserve::knn
