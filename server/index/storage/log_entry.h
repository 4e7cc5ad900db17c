// Log entries as bytes, and their manifests as the rest of the server describes an index.
#pragma once

#include "index/storage/manifest.pb.h"
#include "server/index/storage/segment_format.h"

namespace clserve {

std::string FormatLogEntry(const stored::LogEntry& entry);
// DATA_LOSS, or FAILED_PRECONDITION for a later format version. In an entry that passes, the index
// has a valid type and shape, and the ticket is a plain file name.
absl::StatusOr<stored::LogEntry> ParseLogEntry(absl::string_view file);

// The manifest of an index that is this one file.
stored::Manifest ManifestOf(const SegmentFileLayout& layout);
// The index that `entry` leaves. After a deletion only the name and the generation are set.
IndexInfo InfoOf(const std::string& name, const stored::LogEntry& entry);

}  // namespace clserve
