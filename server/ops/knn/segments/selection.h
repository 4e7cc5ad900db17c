#pragma once

#include "server/ops/knn/segments/partition.h"
#include "server/ops/knn/segments/scope.h"

namespace clserve::knn {

// The rows of a partition that one search covers. The device keeps what it finds out for later
// searches. The methods may wait for the queue.
class Selection {
 public:
  // The arguments must outlive this.
  Selection(CommandQueue& queue, Partition& partition, const Scope::Rows& rows, bool is_repeatable);

  Subset& subset() const { return *subset_; }

  // The rows that the filter keeps, live or not.
  absl::StatusOr<int64_t> CountMatching();
  absl::StatusOr<EligiblePtr> Matching();
  // Those of them that are live, among the partition's rows or among those of the subset's `copy`.
  // Null if that is all of these.
  absl::StatusOr<EligiblePtr> EligibleRows();
  absl::StatusOr<EligiblePtr> EligibleRowsOf(const Gathered& copy);

  // Leaves the bitmap of the live rows on the device, if this has made one. That needs a wait,
  // which costs nothing once the search has ended.
  absl::Status KeepLiveRows();

 private:
  bool AllAreLive() const;
  absl::StatusOr<EligiblePtr> LiveRows();

  CommandQueue& queue_;
  Partition& partition_;
  const Scope::Rows& rows_;
  const std::shared_ptr<Subset> subset_;
  // Null until it is needed.
  EligiblePtr live_;
};

}  // namespace clserve::knn
