#pragma once

#include <deque>
#include <list>
#include <map>

#include "common/index_info.h"
#include "common/mutex.h"
#include "server/labels/labels.h"
#include "server/ops/knn/recent_predictions.h"
#include "server/ops/knn/segments/partition.h"
#include "server/ops/knn/segments/row_share.h"

namespace clserve::knn {

// Rows that never change, in the type in which they were given, with their labels and whatever each
// device has built to search them. The rows may be on a device, in host memory or in a mapped file.
// Thread-safe.
class Segment {
 public:
  // With null `points`, it can be planned for but not searched.
  Segment(const SegmentSpec& spec, ValuePtr points, LabelsPtr labels);

  const SegmentSpec& spec() const { return spec_; }
  const Labels& labels() const { return *labels_; }
  // Labels::ReturnedIndices as a value, or null if the rows' indices are consecutive numbers.
  Value* ids() const { return ids_.get(); }
  StoredRows RowsFrom(int64_t first, int64_t count) {
    return {spec_.space, points_.get(), &sizes_, first, count};
  }
  // Complete once every row has been checked.
  const ValueSizes& sizes() const { return sizes_; }

  // The partitions of `run` on `device`, in order of their rows. The first call makes them, by
  // `layout`. They last as long as the segment.
  std::deque<Partition>& PartitionsOn(const Device& device, const RowRun& run,
                                      const SegmentLayout& layout);

  // How many rows that device can search now without loading or building anything.
  int64_t SearchableRowsOn(const DeviceFacts& facts) const;
  // SearcherSeconds for some of its `rows`.
  double SecondsToSearch(const DeviceFacts& facts, int64_t rows, int64_t queries, int64_t k,
                         bool built) const;
  // Adds what the host and the devices hold of the segment now.
  void AddResidences(IndexInfo& info) const;

 private:
  struct OnDevice {
    Residence Describe() const;

    const Device* device;
    std::map<RowRun, std::deque<Partition>> runs;
  };

  const SegmentSpec spec_;
  const ValuePtr points_;
  const LabelsPtr labels_;
  ValuePtr ids_;
  ValueSizes sizes_;
  mutable Mutex mutex_;
  // Entries are complete when they are added, and are never removed.
  std::list<OnDevice> devices_ ABSL_GUARDED_BY(mutex_);
  mutable RecentPredictions<const DeviceFacts*, int64_t, int64_t, int64_t, bool> predictions_;
};

}  // namespace clserve::knn
