#pragma once

#include <memory>
#include <span>

#include "server/index/storage/checksum.h"
#include "server/index/storage/label_format.h"
#include "server/index/storage/object_store.h"
#include "server/index/storage/segment_file.h"

namespace clserve {

// Writes a segment file as its rows arrive, however many they turn out to be, and holds a fixed
// amount of memory. The destructor removes the file, whose data then lasts only if a commit has
// linked it elsewhere or it is still mapped. All methods block, and so does the destructor.
//
// Call AppendPoints for all the points, then EndPoints, Finish and Seal. AppendIds and SetAside may
// be called at any time before Finish.
class SegmentWriter {
 public:
  // `info.points` has the rows that are expected, or 0 if that is not known: a disk that is too
  // small for them is refused at once. Without `info.name` the file has no key from the start, and
  // cannot be committed. `objects` must outlive the result.
  static absl::StatusOr<std::unique_ptr<SegmentWriter>> Create(const ObjectStore& objects,
                                                               IndexInfo info);
  ~SegmentWriter();

  // The chunks need not end where a row does.
  absl::Status AppendPoints(std::span<const Bytes> chunks, const Interrupt& interrupt);
  // INVALID_ARGUMENT unless the points make whole rows.
  absl::Status EndPoints();
  absl::Status AppendIds(const Bytes& chunk);
  // Keeps the labels of the next rows in a temporary file. Finish puts them before the labels that
  // it is given.
  absl::Status SetAside(std::span<const LabelPiece> labels);
  // Ends the rows with their labels, which must cover all of them or none. Those have at least the
  // kinds of labels in `info`. INVALID_ARGUMENT unless there is an id for each row, or there are
  // none and `info.has_ids` was not set. `next_number` is as in stored::SegmentExtras.
  absl::StatusOr<MappedRows> Finish(std::vector<LabelPiece> labels = {}, int64_t next_number = 0);

  // Writes the trailer, and makes the file durable. It may be called again with another generation
  // for as long as the file is not part of an index.
  absl::Status Seal(uint64_t generation);

  SegmentFilePtr segment() const { return segment_; }
  const std::string& key() const { return key_; }

 private:
  SegmentWriter(const ObjectStore& objects, IndexInfo info);

  absl::Status CheckRoomFor(size_t bytes) const;
  // Writes again after freeing what it can, if the disk is full.
  absl::Status Write(const DiskFile& file, size_t offset, absl::string_view data) const;
  // The labels that were set aside, mapped.
  absl::StatusOr<std::vector<LabelPiece>> TakeSetAside();
  absl::Status WriteLabels(std::vector<LabelPiece> labels);
  // Writes at the end of the segment's file.
  absl::Status Extend(const Bytes& chunk);

  const ObjectStore& objects_;
  const Bytes buffer_;
  // Empty for the file of an unnamed index, which is in no folder.
  std::string key_;
  const std::shared_ptr<SegmentFile> segment_ = std::make_shared<SegmentFile>();
  size_t size_ = 0;
  // StartSync has been called for the bytes before this.
  size_t syncing_size_ = 0;
  bool points_ended_ = false;
  Checksum points_checksum_;
  Checksum ids_checksum_;
  size_t ids_bytes_ = 0;
  // Ids follow the points in the file, so those that arrive earlier wait in a file of their own.
  std::optional<DiskFile> early_ids_;
  // Other labels that arrive early wait in a file too, as one packed piece after another.
  struct EarlyLabels {
    stored::LabelLayout layout;
    int64_t rows;
    size_t offset;
    size_t bytes;
  };
  std::optional<DiskFile> early_labels_file_;
  std::vector<EarlyLabels> early_labels_;
  size_t early_label_bytes_ = 0;
};

}  // namespace clserve
