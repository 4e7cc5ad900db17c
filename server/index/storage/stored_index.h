#pragma once

#include <memory>

#include "server/index/storage/index_log.h"
#include "server/index/storage/segment_file.h"

namespace clserve {

// What a name held at one moment.
struct StoredIndex {
  bool exists() const { return !absl::IsNotFound(usable); }
  // Whether the index has had changes to its rows, so that it is stored in its log and not as
  // NAME.npy.
  bool is_changed() const { return usable.ok() && segment == nullptr; }

  // NOT_FOUND if there is no index, DATA_LOSS if it is damaged, and FAILED_PRECONDITION if it has a
  // later format. The message names the index.
  absl::Status usable;
  // If the index is not usable, this has what its log knows, which may be only the name.
  IndexInfo info;
  // The open NAME.npy, if the index is stored as that file and is usable.
  SegmentFilePtr segment;
  // The StampOf NAME.npy, or 0 if the index is not stored as that file.
  uint64_t stamp = 0;
  // NAME.npy is something that no server is known to have written.
  bool foreign = false;
  // NAME.npy is an index that the log does not know yet: it was restored from a backup, or written
  // by a server that keeps no log.
  bool unlogged = false;
  IndexLog::Head head = {};
};

// Looks at NAME.npy in the light of `head`, which must have been read first. An error means that
// the disk could not be read, and says nothing about the index. An index file that is open to all
// users, as an old or a restored one may be, is closed to them.
absl::StatusOr<StoredIndex> ReadStoredIndex(const ObjectStore& objects, const std::string& name,
                                            IndexLog::Head head);

}  // namespace clserve
