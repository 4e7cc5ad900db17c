#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/index_info.h"
#include "server/labels/labels.h"
#include "server/values/value.h"

namespace clserve {

namespace knn {
class Segment;
}

// Rows that never change; see segment.h. Several snapshots may share one.
using SegmentPtr = std::shared_ptr<knn::Segment>;

// INVALID_ARGUMENT unless points and ids of these types and shapes can be searched under `options`,
// and `columns` is empty or has a different name for each coordinate.
absl::Status CheckIndexSpec(const TensorSpec& points, const std::optional<TensorSpec>& ids,
                            const IndexOptions& options, std::span<const std::string> columns = {});

// A segment as one generation has it.
struct LiveSegment {
  SegmentPtr segment;
  // The same rows and labels as `segment` has, for code that does not include segment.h.
  ValuePtr points;
  LabelsPtr labels;
  // Its rows that have not been deleted or replaced. This alone differs between generations.
  RowSet live;
};

// A new segment, with all its rows live. `points` must be kept or mapped, with at least one row.
// This does no work on a device and reads no data.
absl::StatusOr<LiveSegment> MakeSegment(const ValuePtr& points, RowLabels labels,
                                        const IndexOptions& options);

// One generation of an index. A search holds its snapshot to the end, so it sees no later change.
struct Snapshot {
  // `info.points` describes all the segments' live rows together.
  IndexInfo info;
  // In the order in which they were written. All have the type, width and options of `info`.
  std::vector<LiveSegment> segments;
};

using SnapshotPtr = std::shared_ptr<const Snapshot>;

// Finds rows by their positions: their numbers from 0 over all the segments, deleted rows included.
class RowLocator {
 public:
  struct Row {
    // Among the snapshot's segments.
    size_t segment;
    int64_t row;
  };

  explicit RowLocator(const Snapshot& snapshot);
  Row Find(int64_t position) const;

 private:
  std::vector<int64_t> starts_;
};

// `snapshot.info`, with its segments and with what the devices and the host hold of the index now.
// Never blocks.
IndexInfo DescribeWithResidences(const Snapshot& snapshot);

}  // namespace clserve
