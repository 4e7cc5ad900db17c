// The folders of a data directory, and the files in them that are kept only for a while.
#pragma once

#include <chrono>

#include "server/index/storage/object_store.h"

namespace clserve {

// No index name starts with a dot, so these cannot clash with one.
inline constexpr char kLogFolder[] = ".log";
inline constexpr char kOutcomeFolder[] = ".outcomes";
inline constexpr char kPartialFolder[] = ".partial";
inline constexpr char kRetiredFolder[] = ".retired";
inline constexpr char kIndexExtension[] = ".npy";

// A retry finds the outcome of its first try for at least this long.
inline constexpr std::chrono::hours kOutcomeLifetime{1};
// How long a generation stays searchable after the next was made, or after it was last asked for.
inline constexpr std::chrono::seconds kGenerationLifetime{30};

inline std::string IndexFileKey(const std::string& name) { return name + kIndexExtension; }

// A new key for a file that is being written for the index `name`, which may be empty.
std::string NewPartialKey(const std::string& name);

// Keeps the file `key` as `name` for a minute after its index is replaced or deleted, since another
// NFS client may be searching it. This is best effort: such a search would only have to be sent
// again.
void KeepRetiredFile(const ObjectStore& objects, const std::string& key, const std::string& name);
// Removes all those files at once, because the disk is full.
void RemoveRetiredFiles(const ObjectStore& objects);

// A deletion has to write a log entry before it frees anything. So a little room is set aside while
// there is some, and given up when a deletion finds the disk full.
void SetRoomAside(const ObjectStore& objects);
// Frees that room, and the retired files too.
void UseAllSpareRoom(const ObjectStore& objects);

// Removes the retired files, outcomes and abandoned partial files whose time is up, or will be
// after `time_ahead`. Returns the index names for which there were such partial files. This is best
// effort, since a server that only searches may have the directory read-only.
std::vector<std::string> RemoveExpiredFiles(const ObjectStore& objects,
                                            std::chrono::seconds time_ahead);

}  // namespace clserve
