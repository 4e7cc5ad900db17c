// Decides what a device holds of an index.
//
// First comes what every search reads in full, a screen or a tree, for as many partitions as fit.
// That displaces other indexes and values, least recently used first. The rows of the remaining
// partitions are streamed through the device for each search.
//
// Then come the full rows, which a screened search reads only for its few candidates. They take the
// room that all indexes together leave spare, and are the first thing to be evicted. Without them,
// candidates are fetched from the host.
//
// A search reserves and holds one partition at a time, so even beside a long one, other jobs can
// have most of the device. What they evict is built again. A short search may hold a few small ones
// as well.
#pragma once

#include "absl/container/inlined_vector.h"
#include "server/opencl/memory_need.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/row_share.h"
#include "server/ops/knn/segments/snapshot.h"

namespace clserve::knn {

// Depends only on the device's facts and on types and shapes, so a job's plan and its run agree.
class Placement {
 public:
  // A run of a segment's rows: all of them, unless only a share is searched.
  struct Placed {
    // For the partition that starts at this row of the segment.
    bool MayHoldRowsFrom(int64_t first) const { return first < rows.first + full_rows; }

    Segment* segment;
    RowRun rows;
    SegmentLayout layout;
    // The segment's place among the segments, and the number of rows in those before it.
    size_t number = 0;
    int64_t first_position = 0;
    bool is_last = false;
    // Whether the run is part of a share, for which nothing is built before its first search.
    bool is_of_share = false;
    // The first partitions, with this many rows in all, stay on the device.
    int64_t resident_rows = 0;
    // Of the resident rows, this many may be on the device in full, beside their screen or tree.
    int64_t full_rows = 0;
  };

  // `room` is the device memory for the points that stay. The segments must outlive this.
  Placement(const DeviceFacts& facts, std::span<const SegmentPtr> segments, size_t room,
            const RowShare& share = {});

  // RESOURCE_EXHAUSTED if not even one row fits a buffer.
  absl::Status CheckRowsFit(const DeviceFacts& facts) const;
  // Adds the memory for the largest partition, and for streaming.
  void AddTo(MemoryNeed& need) const;

  // What is left of the room if every optional row that may be on the device is there.
  size_t spare_bytes() const { return spare_bytes_; }
  // How many rows are streamed for each search.
  int64_t streamed_rows() const;
  // Whether a search has at most one partition or piece to visit.
  bool is_one_source() const;
  // The most rows in one source.
  int64_t largest_source() const;
  // Whether a resident partition's full rows may be missing from the device.
  bool has_optional_rows() const;

  std::span<const Placed> placed() const { return placed_; }

 private:
  absl::InlinedVector<Placed, 1> placed_;
  size_t spare_bytes_;
};

}  // namespace clserve::knn
