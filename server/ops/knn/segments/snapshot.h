#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/index_info.h"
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

// Does no work on a device and reads no data. The values must be kept or mapped, and `ids` may be
// null.
absl::StatusOr<SegmentPtr> MakeSegment(ValuePtr points, ValuePtr ids, const IndexOptions& options);

// One generation of an index. A search holds its snapshot to the end, so it sees no later change.
struct Snapshot {
  // `info.points` describes all the segments' rows together.
  IndexInfo info;
  // In the order in which they were written. All have the type, width and options of `info`.
  std::vector<SegmentPtr> segments;
};

using SnapshotPtr = std::shared_ptr<const Snapshot>;

// `snapshot.info`, with what the devices and the host hold of the index now. Never blocks.
IndexInfo DescribeWithResidences(const Snapshot& snapshot);

}  // namespace clserve
