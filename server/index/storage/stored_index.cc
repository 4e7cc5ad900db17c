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

StoredIndex NoIndex(const std::string& name, bool foreign) {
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
  if (!logged.has_index()) return false;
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
  if (entry.has_index() && entry.index().segments(0).checksum() == index.segment->layout.checksum) {
    index.info.generation = entry.generation();
  } else if (head.unfinished && index.stamp == entry.file_step().old_stamp()) {
    index.info.generation = entry.file_step().old_generation();
  } else {
    index.info.generation = std::max(index.info.generation, entry.generation() + 1);
    index.unlogged = true;
  }
}

}  // namespace

absl::StatusOr<StoredIndex> ReadStoredIndex(const ObjectStore& objects, const std::string& name,
                                            const IndexLog::Head& head) {
  absl::StatusOr<DiskFile> file = objects.Open(IndexFileKey(name));
  const absl::StatusOr<DiskFile::Facts> facts = file.ok() ? file->Examine() : file.status();
  if (absl::IsNotFound(facts.status())) return NoIndex(name, /*foreign=*/false);
  if (absl::IsDataLoss(facts.status())) return NoIndex(name, /*foreign=*/true);
  RETURN_IF_ERROR(facts.status());
  ASSIGN_OR_RETURN(const bool ours, IsIndexFile(*file, facts->size, head.entry));
  if (!ours) return NoIndex(name, /*foreign=*/true);
  file->CloseToOthers(*facts);

  StoredIndex index;
  ASSIGN_OR_RETURN(index.stamp, StampOf(*file));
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

}  // namespace clserve
