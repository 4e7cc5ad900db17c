// A search of an index as parts, each of which covers a share of the rows.
//
// A part is the same operation over fewer rows. It returns sums in place of distances, since two
// sums may share a rounded distance, and rows' numbers, which rise in the order of writing and are
// the same on every server. So merging by (sum, number) gives the bits of one search of all rows.
#pragma once

#include "server/ops/knn/search_operation.h"
#include "server/ops/knn/spread/merge_parts.h"

namespace clserve {

// Makes the parts of one search, and the search's outputs from their merged results. Thread-safe.
class Division {
 public:
  // Empty unless `operation` is a search of an index that can be divided.
  static std::optional<Division> Of(const OperationPtr& operation);

  const Snapshot& snapshot() const { return *whole_->corpus().snapshot(); }

  // An operation that takes the same inputs as the whole search, and the numbers of those of its
  // outputs that ResultOf needs.
  struct Part {
    OperationPtr operation;
    std::vector<int> outputs;
  };
  Part PartOf(RowShare share) const;
  // Makes a result of a part's `outputs`. It turns their positions into rows' numbers in place.
  PartResult ResultOf(std::vector<Tensor> outputs, const KnnReport& report) const;

  // INTERNAL unless a result from another server has the types and shapes of a part's.
  absl::Status Check(const PartResult& result) const;
  // Returns an operation with no inputs that gives the outputs of the whole search. `result` is the
  // merge of all the parts.
  absl::StatusOr<OperationPtr> Finish(const PartResult& result, Budget& budget) const;

 private:
  using Search = knn::SearchOperationPtr;

  Division(Search whole, Search any_part)
      : whole_(std::move(whole)), any_part_(std::move(any_part)) {}

  Search whole_;
  // Every part has the outputs of this one.
  Search any_part_;
};

}  // namespace clserve
