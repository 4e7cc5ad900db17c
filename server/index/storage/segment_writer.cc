#include "server/index/storage/segment_writer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "common/npy.h"
#include "common/status_macros.h"
#include "server/index/storage/housekeeping.h"

namespace clserve {
namespace {

// Large enough to make the cost of a system call vanish, and small enough to stay in the cache.
constexpr size_t kCopyBufferBytes = 512 * kKiB;
constexpr size_t kSyncStepBytes = 8 * kMiB;
// For the file's trailer, its log entry and their folders.
constexpr size_t kRoomForCommit = 32 * kKiB;
// Any caller may make an unnamed index, so those must leave room for the named ones.
constexpr size_t kRoomLeftByUnnamedIndexes = kGiB;

absl::StatusOr<DiskFile> CreateWithoutKey(const ObjectStore& objects) {
  const std::string key = NewPartialKey("");
  ASSIGN_OR_RETURN(DiskFile file, objects.Create(key));
  RETURN_IF_ERROR(objects.Remove(key));
  return file;
}

}  // namespace

SegmentWriter::SegmentWriter(const ObjectStore& objects, IndexInfo info)
    : objects_(objects), buffer_(Bytes::Allocate(kCopyBufferBytes)) {
  // The header of a matrix is padded to one size, whatever its number of rows.
  size_ = segment_->layout.points_offset = FormatNpyHeader(info.points).size();
  segment_->layout.info = std::move(info);
}

absl::StatusOr<std::unique_ptr<SegmentWriter>> SegmentWriter::Create(const ObjectStore& objects,
                                                                     IndexInfo info) {
  std::unique_ptr<SegmentWriter> writer(new SegmentWriter(objects, std::move(info)));
  const SegmentFileLayout& layout = writer->segment_->layout;
  if (layout.info.name.empty()) {
    ASSIGN_OR_RETURN(writer->segment_->file, CreateWithoutKey(objects));
  } else {
    SetRoomAside(objects);
    writer->key_ = NewPartialKey(layout.info.name);
    ASSIGN_OR_RETURN(writer->segment_->file, objects.Create(writer->key_));
  }
  RETURN_IF_ERROR(writer->CheckRoomFor(layout.trailer_offset() + kRoomForCommit));
  return writer;
}

SegmentWriter::~SegmentWriter() {
  // A file that stays is swept up later.
  if (!key_.empty()) objects_.Remove(key_).IgnoreError();
}

absl::Status SegmentWriter::CheckRoomFor(size_t bytes) const {
  const size_t needed = bytes + (key_.empty() ? kRoomLeftByUnnamedIndexes : 0);
  ASSIGN_OR_RETURN(size_t free, segment_->file.FreeBytes());
  if (free >= needed) return absl::OkStatus();
  RemoveRetiredFiles(objects_);
  ASSIGN_OR_RETURN(free, segment_->file.FreeBytes());
  if (free >= needed) return absl::OkStatus();
  return DiskError(ENOSPC,
                   absl::StrCat("find ", FormatBytes(needed), " in the data directory, which has ",
                                FormatBytes(free), " free"));
}

absl::Status SegmentWriter::Write(const DiskFile& file, size_t offset,
                                  absl::string_view data) const {
  if (key_.empty()) RETURN_IF_ERROR(CheckRoomFor(data.size()));
  absl::Status written = file.Write(offset, data);
  if (!absl::IsResourceExhausted(written)) return written;
  RemoveRetiredFiles(objects_);
  return file.Write(offset, data);
}

absl::Status SegmentWriter::Extend(const Bytes& chunk) {
  RETURN_IF_ERROR(Write(segment_->file, size_, chunk.view()));
  size_ += chunk.size();
  if (!key_.empty() && size_ - syncing_size_ >= kSyncStepBytes) {
    // Whole steps only, so that no page that is on its way to the disk is written to again.
    const size_t end = size_ / kSyncStepBytes * kSyncStepBytes;
    segment_->file.StartSync(syncing_size_, end - syncing_size_);
    syncing_size_ = end;
  }
  return absl::OkStatus();
}

absl::Status SegmentWriter::AppendPoints(std::span<const Bytes> chunks,
                                         const Interrupt& interrupt) {
  // Copying joins the many small chunks of a message. It also means that what is written is what
  // was summed, though a client may change its shared memory at any moment.
  size_t filled = 0;
  const auto flush = [&] {
    RETURN_IF_ERROR(interrupt());
    const Bytes points = buffer_.Sub(0, std::exchange(filled, 0));
    points_checksum_.Add(points);
    return Extend(points);
  };
  for (const Bytes& chunk : chunks) {
    for (size_t done = 0; done < chunk.size();) {
      const size_t count = std::min(chunk.size() - done, buffer_.size() - filled);
      std::memcpy(buffer_.data() + filled, chunk.data() + done, count);
      done += count;
      filled += count;
      if (filled == buffer_.size()) RETURN_IF_ERROR(flush());
    }
  }
  return flush();
}

absl::Status SegmentWriter::EndPoints() {
  TensorSpec& points = segment_->layout.info.points;
  const size_t bytes = size_ - segment_->layout.points_offset;
  const size_t row_bytes = points.shape[1] * SizeOf(points.dtype);
  if (bytes % row_bytes != 0) {
    return Invalid("the upload ended after ", bytes, " bytes, in the middle of a row of ",
                   row_bytes);
  }
  points.shape[0] = static_cast<int64_t>(bytes / row_bytes);
  points_ended_ = true;
  RETURN_IF_ERROR(Write(segment_->file, 0, FormatNpyHeader(points)));
  if (!early_ids_) return absl::OkStatus();

  for (size_t done = 0; done < ids_bytes_; done += buffer_.size()) {
    const Bytes chunk = buffer_.Sub(0, std::min(buffer_.size(), ids_bytes_ - done));
    RETURN_IF_ERROR(early_ids_->Read(done, chunk));
    RETURN_IF_ERROR(Extend(chunk));
  }
  early_ids_.reset();
  return absl::OkStatus();
}

absl::Status SegmentWriter::AppendIds(const Bytes& chunk) {
  if (chunk.size() == 0) return absl::OkStatus();
  ids_checksum_.Add(chunk);
  const size_t offset = std::exchange(ids_bytes_, ids_bytes_ + chunk.size());
  if (points_ended_) return Extend(chunk);
  if (!early_ids_) {
    ASSIGN_OR_RETURN(early_ids_, CreateWithoutKey(objects_));
  }
  return Write(*early_ids_, offset, chunk.view());
}

absl::Status SegmentWriter::SetAside(std::span<const LabelPiece> labels) {
  if (!early_labels_file_) {
    ASSIGN_OR_RETURN(early_labels_file_, CreateWithoutKey(objects_));
  }
  const size_t start = early_label_bytes_;
  const auto write = [&](const Bytes& chunk) {
    const size_t offset = std::exchange(early_label_bytes_, early_label_bytes_ + chunk.size());
    return Write(*early_labels_file_, offset, chunk.view());
  };
  ASSIGN_OR_RETURN(stored::LabelLayout layout, PackLabels(labels, LabelKinds::Of(labels), write));
  early_labels_.push_back(
      {std::move(layout), CountRows(labels), start, early_label_bytes_ - start});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<LabelPiece>> SegmentWriter::TakeSetAside() {
  std::vector<LabelPiece> pieces;
  if (!early_labels_file_) return pieces;
  ASSIGN_OR_RETURN(const MappedFilePtr file,
                   MappedFile::Map(*early_labels_file_, std::max<size_t>(early_label_bytes_, 1)));
  for (const EarlyLabels& early : early_labels_) {
    ASSIGN_OR_RETURN(RowLabels labels, UnpackLabels(early.layout, early.rows,
                                                    file->Range(early.offset, early.bytes)));
    pieces.push_back(LabelPiece::Whole(std::move(labels)));
  }
  early_labels_file_.reset();
  return pieces;
}

absl::Status SegmentWriter::WriteLabels(std::vector<LabelPiece> labels) {
  SegmentFileLayout& layout = segment_->layout;
  IndexInfo& info = layout.info;
  ASSIGN_OR_RETURN(std::vector<LabelPiece> pieces, TakeSetAside());
  pieces.insert(pieces.end(), labels.begin(), labels.end());
  RETURN_IF_ERROR(CheckLabelsCover(pieces, info.points.shape[0]));
  LabelKinds kinds = LabelKinds::Of(pieces);
  kinds.attributes.insert(info.attribute_types.begin(), info.attribute_types.end());
  if (info.has_string_ids) kinds.ids = SeriesType::kString;
  if (kinds.ids && ids_bytes_ > 0) return Invalid("the rows have both ids and string_ids");
  // Integer ids have a place of their own, where format 1 has them.
  if (kinds.ids == SeriesType::kInt64 || (info.has_ids && !kinds.ids && ids_bytes_ == 0)) {
    RETURN_IF_ERROR(PackIntegerIds(pieces, [&](const Bytes& chunk) { return AppendIds(chunk); }));
    kinds.ids.reset();
  }
  info.has_ids |= ids_bytes_ > 0;
  if (pieces.empty() && info.points.shape[0] > 0) return absl::OkStatus();

  Checksum checksum;
  const auto write = [&](const Bytes& chunk) {
    checksum.Add(chunk);
    layout.label_bytes += chunk.size();
    return Extend(chunk);
  };
  ASSIGN_OR_RETURN(layout.labels, PackLabels(pieces, kinds, write));
  layout.labels_checksum = checksum.value();
  DescribeLabels(layout.labels, info);
  return absl::OkStatus();
}

absl::StatusOr<MappedRows> SegmentWriter::Finish(std::vector<LabelPiece> labels,
                                                 int64_t next_number) {
  SegmentFileLayout& layout = segment_->layout;
  RETURN_IF_ERROR(WriteLabels(std::move(labels)));
  if (ids_bytes_ != layout.ids_bytes()) {
    return Invalid("ids has ", ids_bytes_, " bytes; it must have 8 for each of the ",
                   layout.info.points.shape[0], " rows");
  }
  layout.points_checksum = points_checksum_.value();
  layout.ids_checksum = ids_checksum_.value();
  layout.next_number = next_number;
  layout.info.disk_bytes = size_;
  return segment_->Map();
}

absl::Status SegmentWriter::Seal(uint64_t generation) {
  SegmentFileLayout& layout = segment_->layout;
  layout.info.generation = generation;
  const std::string trailer = FormatSegmentTrailer(layout, FormatNpyHeader(layout.info.points));
  ASSIGN_OR_RETURN(const Record record, ReadRecord(trailer));
  layout.checksum = record.checksum;
  layout.info.disk_bytes = size_ + trailer.size();
  RETURN_IF_ERROR(Write(segment_->file, size_, trailer));
  RETURN_IF_ERROR(segment_->file.Sync());
  ASSIGN_OR_RETURN(segment_->facts, segment_->file.Examine());
  return absl::OkStatus();
}

}  // namespace clserve
