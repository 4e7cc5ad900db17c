#include "server/index/storage/stored_index.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "server/index/index_name.h"
#include "server/index/storage/housekeeping.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

// What a name holds if no NAME.npy is its index.
StoredIndex WithoutFile(const std::string& name, const IndexLog::Head& head, bool foreign) {
  if (IsChanged(head.entry)) return {.info = InfoOf(name, head.entry), .foreign = foreign};
  if (head.damaged && !foreign) {
    return {
        .usable = AboutIndex(name, absl::DataLossError("the last entry of its log is unreadable")),
        .info = {.name = name}};
  }
  std::string message = absl::StrCat("there is no index named '", name, "'");
  if (foreign) {
    absl::StrAppend(&message, "; the data directory has a ", IndexFileKey(name),
                    ", but it is not an index's file, or has lost its end");
  }
  return {.usable = absl::NotFoundError(message), .info = {.name = name}, .foreign = foreign};
}

// A file is known to be ours by its footer. One that has lost that is ours only if it starts as the
// logged index did, and is not simply an array of that shape, as a user would save it.
absl::StatusOr<bool> IsIndexFile(const DiskFile& file, size_t size,
                                 const stored::LogEntry& logged) {
  ASSIGN_OR_RETURN(const std::string end, ReadFileEnd(file, size));
  if (EndsWithFooter(end)) return true;
  if (!logged.has_index() || IsChanged(logged)) return false;
  const TensorSpec points = InfoOf("", logged).points;
  const std::string header = FormatNpyHeader(points);
  const Bytes start = Bytes::Allocate(std::min(size, header.size()));
  RETURN_IF_ERROR(file.Read(0, start));
  return absl::StartsWith(header, start.view()) && size != header.size() + points.bytes();
}

// Gives a usable index its generation. A restored file has an old one in its record, and a name's
// generations must only grow.
void DecideGeneration(const IndexLog::Head& head, StoredIndex& index) {
  const stored::LogEntry& entry = head.entry;
  if (entry.has_index() && !IsChanged(entry) &&
      entry.index().files(0).checksum() == index.segment->layout.checksum) {
    index.info.generation = entry.generation();
  } else if (head.unfinished && index.stamp == entry.file_step().old_stamp()) {
    index.info.generation = entry.file_step().old_generation();
  } else {
    index.info.generation = std::max(index.info.generation, entry.generation() + 1);
    index.unlogged = true;
  }
}

absl::StatusOr<StoredIndex> ReadIndexFile(const ObjectStore& objects, const std::string& name,
                                          const IndexLog::Head& head) {
  absl::StatusOr<DiskFile> file = objects.Open(IndexFileKey(name));
  const absl::StatusOr<DiskFile::Facts> facts = file.ok() ? file->Examine() : file.status();
  if (absl::IsNotFound(facts.status())) return WithoutFile(name, head, /*foreign=*/false);
  if (absl::IsDataLoss(facts.status())) return WithoutFile(name, head, /*foreign=*/true);
  RETURN_IF_ERROR(facts.status());
  ASSIGN_OR_RETURN(const bool ours, IsIndexFile(*file, facts->size, head.entry));
  if (!ours) return WithoutFile(name, head, /*foreign=*/true);
  file->CloseToOthers(*facts);

  StoredIndex index;
  ASSIGN_OR_RETURN(index.stamp, StampOf(*file));
  if (IsChanged(head.entry) && head.unfinished &&
      index.stamp == head.entry.file_step().old_stamp()) {
    return WithoutFile(name, head, /*foreign=*/false);
  }
  absl::Status reading;
  absl::StatusOr<SegmentFileLayout> layout = ParseSegmentFileLayout(
      facts->size,
      [&](size_t offset, const Bytes& target) { return reading = file->Read(offset, target); });
  RETURN_IF_ERROR(reading);
  if (!layout.ok()) {
    index.usable = AboutIndex(name, layout.status());
    index.info = InfoOf(name, head.entry);
    return index;
  }
  index.info = layout->info;
  index.info.name = name;
  index.segment =
      std::make_shared<SegmentFile>(SegmentFile{*std::move(file), *std::move(layout), *facts});
  DecideGeneration(head, index);
  return index;
}

}  // namespace

absl::StatusOr<StoredIndex> ReadStoredIndex(const ObjectStore& objects, const std::string& name,
                                            IndexLog::Head head) {
  ASSIGN_OR_RETURN(StoredIndex index, ReadIndexFile(objects, name, head));
  index.head = std::move(head);
  return index;
}

}  // namespace clserve
