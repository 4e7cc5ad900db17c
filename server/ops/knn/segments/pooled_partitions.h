#pragma once

#include "server/ops/knn/segments/partition.h"
#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

// Consecutive partitions whose screens are on the device and whose rows are not. They are searched
// together, through the pools of brute_force/pool.h, so that each query fetches only the few rows
// that may be its nearest among all of them.
class PooledPartitions {
 public:
  // Empty unless pools should be the fastest way to search `partitions`, which are one or more
  // consecutive partitions of `placed`. The arguments must outlive the result.
  static std::optional<PooledPartitions> IfBest(CommandQueue& queue,
                                                const Placement::Placed& placed, const Scope& scope,
                                                const Demand& demand,
                                                std::vector<Partition*> partitions);

  // No partition is pooled unless half of its rows are live.
  int64_t least_eligible_count() const { return rows_.count / 2; }

  // Fills the results of `task`, and returns how their rows are numbered. The task's k may exceed
  // the eligible rows. `earlier` is as in Pools::Measure. Waits for the queue.
  absl::StatusOr<RowNumbering> Search(SearchTask& task, const Ranking& earlier) const;

  // As in Source.
  const bool ends_snapshot;

 private:
  using Visit = absl::FunctionRef<absl::Status(Partition&, const Eligible*)>;

  PooledPartitions(CommandQueue& queue, const Placement::Placed& placed, const Scope& scope,
                   std::vector<Partition*> partitions);

  // Visits each partition with its live rows, or with null if all its rows are live.
  absl::Status ForEachPartition(Visit visit) const;
  std::shared_ptr<const Screen> ScreenOf(const Partition& partition) const;
  absl::Status SearchThroughPools(const SearchTask& task, const Ranking& earlier) const;
  absl::Status SearchOneByOne(const SearchTask& task) const;
  absl::StatusOr<RowNumbering> Number(SearchTask& task) const;

  CommandQueue& queue_;
  const Placement::Placed& placed_;
  const Scope& scope_;
  const std::vector<Partition*> partitions_;
  // All their rows.
  const StoredRows rows_;
  // What earlier searches of them had measured when this was made.
  const double inflation_;
};

}  // namespace clserve::knn
