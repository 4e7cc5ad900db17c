// The bytes around an index's points and ids in its file. docs/index-format.md is the reference.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "common/index_info.h"

namespace clserve {

// What a file says of itself. The points start at `points_offset` and the ids follow them.
struct IndexLayout {
  size_t ids_offset() const { return points_offset + info.points.bytes(); }
  // Of no elements if there are no ids.
  TensorSpec ids() const { return {DataType::kInt64, {info.has_ids ? info.points.shape[0] : 0}}; }
  size_t trailer_offset() const { return ids_offset() + ids().bytes(); }

  // The name is not in the file.
  IndexInfo info;
  size_t points_offset = 0;
  uint64_t points_checksum = 0;
  uint64_t ids_checksum = 0;
};

// What follows the ids in a file that starts with `npy_header`.
std::string FormatIndexTrailer(const IndexLayout& layout, absl::string_view npy_header);

// Fills `target` from an offset in a file; the range lies within the file.
using ReadFileRange = absl::FunctionRef<absl::Status(size_t offset, const Bytes& target)>;

// Reads and verifies all of a file but its points and ids. DATA_LOSS, or FAILED_PRECONDITION for a
// later format version.
absl::StatusOr<IndexLayout> ParseIndexLayout(size_t file_size, ReadFileRange read);

}  // namespace clserve
