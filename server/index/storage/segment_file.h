#pragma once

#include <memory>
#include <optional>

#include "server/base/interrupt.h"
#include "server/index/storage/mapped_file.h"
#include "server/index/storage/segment_format.h"
#include "server/labels/labels.h"

namespace clserve {

// The rows of a segment file. The points and the labels keep the file mapped.
struct MappedRows {
  MappedFilePtr file;
  Tensor points;
  RowLabels labels;
};

// An open segment file.
struct SegmentFile {
  // Maps the rows, without reading their points.
  absl::StatusOr<MappedRows> Map() const;
  // The same, but DATA_LOSS unless they have the checksums that the record gives.
  absl::StatusOr<MappedRows> MapVerified(const Interrupt& interrupt) const;
  // Whether the file's size or time of change differs from `facts`. A write sets that time before
  // it changes any byte. This is one system call, which does not block.
  bool WasWrittenTo() const;

  DiskFile file;
  SegmentFileLayout layout;
  // The file's size and time of change, from before `layout` was read or from when it was sealed.
  DiskFile::Facts facts;
};

using SegmentFilePtr = std::shared_ptr<const SegmentFile>;

// A number, never 0, that changes when a file is replaced or written to, and that is the same on
// every server. It reads only the file's end. DATA_LOSS unless it is a regular file.
absl::StatusOr<uint64_t> StampOf(const DiskFile& file);

// The last bytes of a file: as many as a footer has, or all of a shorter one.
absl::StatusOr<std::string> ReadFileEnd(const DiskFile& file, size_t file_size);

// The error for work that has read a mapping that was lost meanwhile.
absl::Status LostMappingError();

}  // namespace clserve
