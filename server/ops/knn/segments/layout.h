// How a device divides a segment, and the memory that each row then takes.
#pragma once

#include "server/opencl/device_facts.h"
#include "server/ops/knn/space.h"

namespace clserve::knn {

// How long a segment will be searched, which decides what is worth building for it.
enum class Lifetime {
  kIndex,
  // The segment lasts for one search, whose queries make one page or several.
  kOnePage,
  kSeveralPages,
};

// All that is known of a segment without its data.
struct SegmentSpec {
  Space space;
  // The type in which the rows were given and are stored.
  DataType given = DataType::kFloat32;
  int64_t count = 0;
  bool has_ids = false;
  // These give a tree's leaf size and never its depth, so that its memory for each point is known.
  IndexOptions options;
  Lifetime lifetime = Lifetime::kIndex;
};

// A segment is cut into equal partitions, each of which a device holds or streams as a whole. This
// depends only on the segment and the device's facts.
struct SegmentLayout {
  SegmentLayout(const DeviceFacts& facts, const SegmentSpec& spec);

  // The layout of a run of the segment's rows, which has equal partitions of its own.
  SegmentLayout OfRun(int64_t rows) const;

  // What a search must reserve while it uses a partition of `rows`. It does not count optional
  // rows.
  size_t PlannedBytes(int64_t rows) const;
  // What such a partition keeps on the device between searches, also without optional rows.
  size_t KeptBytes(int64_t rows) const;
  // The device memory that holds the pieces, and what is built from them, while `rows` are
  // streamed.
  size_t MemoryToStream(int64_t rows) const;
  // The size of the fewest equal pieces that hold `rows`, which must not be 0.
  int64_t EqualPieceRows(int64_t rows) const;

  // The rows in each partition but the last. 0 if not even one row fits a buffer.
  int64_t partition_rows = 0;
  // How many rows are streamed at once, and the memory that each takes meanwhile.
  int64_t piece_rows = 0;
  size_t streamed_bytes = 0;
  // The extra memory that lets pieces be twice as large. 0 if such pieces would not work.
  size_t doubling_bytes = 0;
  // Whether the segment is small enough to be one piece, so that it never needs streaming's memory
  // beside its own.
  bool is_one_piece = false;

  // Whether the full rows can stay off the device, so that they take only spare room. That is not
  // worth the trouble for a small segment, nor for one with a tree if everything fits.
  bool rows_are_optional = false;
  // As in SearcherUse.
  bool plans_second_screen = false;
  // For each point: the size of its full row, and what it adds to PlannedBytes and to KeptBytes.
  size_t row_bytes = 0;
  size_t planned_bytes = 0;
  size_t kept_bytes = 0;
  // What is planned for each partition whatever its size.
  size_t fixed_bytes = 0;
};

}  // namespace clserve::knn
