#include "server/index/storage/segment_file.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/index/storage/checksum.h"
#include "server/index/storage/label_format.h"

namespace clserve {
namespace {

absl::Status VerifyRange(const MappedFile& file, size_t offset, size_t size, uint64_t expected,
                         absl::string_view what, const Interrupt& interrupt) {
  constexpr size_t kWindowBytes = 16 * kMiB;
  Checksum checksum;
  for (size_t done = 0; done < size && !file.lost(); done += kWindowBytes) {
    RETURN_IF_ERROR(interrupt());
    const size_t window = std::min(kWindowBytes, size - done);
    file.Prefetch(offset + done, window);
    checksum.Add(file.Range(offset + done, window));
  }
  if (file.lost()) return LostMappingError();
  if (checksum.value() == expected) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("its ", what, " fail their checksum"));
}

absl::StatusOr<MappedRows> RowsIn(const MappedFilePtr& file, const SegmentFileLayout& layout) {
  const TensorSpec& points = layout.info.points;
  MappedRows rows{file, {points, file->Range(layout.points_offset, points.bytes())}};
  ASSIGN_OR_RETURN(rows.labels,
                   UnpackLabels(layout.labels, points.shape[0],
                                file->Range(layout.labels_offset(), layout.label_bytes)));
  if (layout.has_integer_ids()) {
    rows.labels.ids = Series{.rows = points.shape[0],
                             .values = file->Range(layout.ids_offset(), layout.ids_bytes())};
  }
  return rows;
}

}  // namespace

absl::StatusOr<MappedRows> SegmentFile::Map() const {
  ASSIGN_OR_RETURN(const MappedFilePtr mapping, MappedFile::Map(file, layout.trailer_offset()));
  return RowsIn(mapping, layout);
}

absl::StatusOr<MappedRows> SegmentFile::MapVerified(const Interrupt& interrupt) const {
  ASSIGN_OR_RETURN(const MappedFilePtr mapping, MappedFile::Map(file, layout.trailer_offset()));
  RETURN_IF_ERROR(VerifyRange(*mapping, layout.points_offset, layout.info.points.bytes(),
                              layout.points_checksum, "points", interrupt));
  RETURN_IF_ERROR(VerifyRange(*mapping, layout.ids_offset(), layout.ids_bytes(),
                              layout.ids_checksum, "ids", interrupt));
  if (layout.label_bytes > 0) {
    RETURN_IF_ERROR(VerifyRange(*mapping, layout.labels_offset(), layout.label_bytes,
                                layout.labels_checksum, "labels", interrupt));
  }
  return RowsIn(mapping, layout);
}

bool SegmentFile::WasWrittenTo() const {
  const absl::StatusOr<DiskFile::Facts> now = file.ExamineCached();
  return !now.ok() || now->size != facts.size ||
         now->modified_nanoseconds != facts.modified_nanoseconds;
}

absl::StatusOr<std::string> ReadFileEnd(const DiskFile& file, size_t file_size) {
  std::string end(std::min(file_size, kFooterBytes), '\0');
  RETURN_IF_ERROR(file.Read(file_size - end.size(), Bytes(nullptr, end.data(), end.size())));
  return end;
}

absl::StatusOr<uint64_t> StampOf(const DiskFile& file) {
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  ASSIGN_OR_RETURN(const std::string end, ReadFileEnd(file, facts.size));
  const std::string text = absl::StrCat(facts.size, " ", facts.modified_nanoseconds, " ", end);
  return XXH3_64bits(text.data(), text.size()) | 1;
}

absl::Status LostMappingError() {
  return absl::UnavailableError(
      "its file was written to or became unreadable while it was in use; try again");
}

}  // namespace clserve
