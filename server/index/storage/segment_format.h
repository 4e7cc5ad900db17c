// The bytes around a segment's points and ids in its file. docs/index-format.md is the reference.
#pragma once

#include <span>
#include <string>

#include "common/index_info.h"
#include "server/index/storage/record.h"

namespace clserve {

// What a segment file says of itself. The points start at `points_offset` and the ids follow them.
struct SegmentFileLayout {
  size_t ids_offset() const { return points_offset + info.points.bytes(); }
  // Of no elements if there are no ids.
  TensorSpec ids() const { return {DataType::kInt64, {info.has_ids ? info.points.shape[0] : 0}}; }
  size_t trailer_offset() const { return ids_offset() + ids().bytes(); }

  // The name is not in the file. `disk_bytes` is the file's size.
  IndexInfo info;
  size_t points_offset = 0;
  uint64_t points_checksum = 0;
  uint64_t ids_checksum = 0;
  // The footer's checksum, which stands for the whole file.
  uint64_t checksum = 0;
};

// INVALID_ARGUMENT if the names are too long to be stored.
absl::Status CheckColumnSizes(std::span<const std::string> columns);

// The record and footer of a file that starts with `npy_header`. They have the lowest format
// version that can hold `layout`, and their size does not depend on the generation.
std::string FormatSegmentTrailer(const SegmentFileLayout& layout, absl::string_view npy_header);

// Reads and verifies all of a file but its points and ids. DATA_LOSS, or FAILED_PRECONDITION for a
// later format version.
absl::StatusOr<SegmentFileLayout> ParseSegmentFileLayout(size_t file_size, ReadFileRange read);

}  // namespace clserve
