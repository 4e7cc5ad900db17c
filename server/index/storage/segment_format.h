// The bytes around a segment's points and ids in its file. See docs/internals/index-format.md.
#pragma once

#include <span>
#include <string>

#include "common/index_info.h"
#include "index/storage/manifest.pb.h"
#include "server/index/storage/record.h"

namespace clserve {

// What a segment file says of itself. The points start at `points_offset` and are followed by
// integer ids and then by all other labels.
struct SegmentFileLayout {
  size_t ids_offset() const { return points_offset + info.points.bytes(); }
  bool has_integer_ids() const { return info.has_ids && !info.has_string_ids; }
  size_t ids_bytes() const {
    return has_integer_ids() ? info.points.shape[0] * sizeof(int64_t) : 0;
  }
  size_t labels_offset() const { return ids_offset() + ids_bytes(); }
  size_t trailer_offset() const { return labels_offset() + label_bytes; }

  // The name is not in the file. `disk_bytes` is the file's size.
  IndexInfo info;
  size_t points_offset = 0;
  uint64_t points_checksum = 0;
  uint64_t ids_checksum = 0;
  stored::LabelLayout labels = {};
  size_t label_bytes = 0;
  uint64_t labels_checksum = 0;
  // The field of this name in SegmentExtras, which manifest.proto describes.
  int64_t next_number = 0;
  // The footer's checksum, which stands for the whole file.
  uint64_t checksum = 0;
};

// INVALID_ARGUMENT if the names are too long to be stored.
absl::Status CheckColumnSizes(std::span<const std::string> columns);

// The record and footer of a file that starts with `npy_header`. They have the lowest format
// version that can hold `layout`, and their size does not depend on the generation.
std::string FormatSegmentTrailer(const SegmentFileLayout& layout, absl::string_view npy_header);

// Reads and verifies all of a file but its points and labels. DATA_LOSS, or FAILED_PRECONDITION for
// a later format version.
absl::StatusOr<SegmentFileLayout> ParseSegmentFileLayout(size_t file_size, ReadFileRange read);

}  // namespace clserve
