// Converts log entries to and from bytes, and their manifests to and from IndexInfo.
#pragma once

#include "index/storage/manifest.pb.h"
#include "server/index/storage/segment_format.h"

namespace clserve {

// The bytes that follow `body` in an entry's file: the entry and its footer.
std::string FormatLogEntry(stored::LogEntry entry, absl::string_view body = "");
// Reads all of an entry's file but its body. DATA_LOSS, or FAILED_PRECONDITION for a later format
// version. In an entry that passes, the index has a valid type and shape, and the ticket and the
// files have plain names.
absl::StatusOr<stored::LogEntry> ParseLogEntry(size_t file_size, ReadFileRange read);
// The same for the bytes of a whole file.
absl::StatusOr<stored::LogEntry> ParseLogEntry(absl::string_view file);
// DATA_LOSS unless these are the bytes that `entry` describes.
absl::StatusOr<stored::LogBody> ParseLogBody(const stored::LogEntry& entry, absl::string_view body);
// Whether ParseLogEntry would pass it.
bool IsWellFormed(const stored::LogEntry& entry);

// Whether the entry's index has had changes to its rows. It is then stored in its log's folder, and
// not as NAME.npy.
inline bool IsChanged(const stored::LogEntry& entry) { return entry.index().checkpoint() != 0; }

stored::Schema SchemaOf(const IndexInfo& info);
// The manifest of an index that is this one file.
stored::Manifest ManifestOf(const SegmentFileLayout& layout);
// The index as it is after `entry`. After a deletion only the name and the generation are set.
IndexInfo InfoOf(const std::string& name, const stored::LogEntry& entry);

}  // namespace clserve
