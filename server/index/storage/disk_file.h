#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "common/bytes.h"
#include "common/file_descriptor.h"

namespace clserve {

// The status of a failed system call, as a client should see it: RESOURCE_EXHAUSTED for a full
// disk, NOT_FOUND for a missing file, UNAVAILABLE for one that another NFS client took away.
absl::Status DiskError(int error, absl::string_view action);

// An open file or directory. Errors come from DiskError and name no path.
class DiskFile {
 public:
  // `flags` are those of open(2). A new file's mode is left to the umask.
  static absl::StatusOr<DiskFile> Open(const std::filesystem::path& path, int flags);

  // DATA_LOSS unless it is a regular file.
  absl::StatusOr<size_t> Size() const;
  // DATA_LOSS if the file ends before `target` is full.
  absl::Status Read(size_t offset, const Bytes& target) const;
  absl::Status Write(size_t offset, absl::string_view data) const;
  absl::Status Sync() const;
  // Waits for an exclusive lock, which ends with this object or its process.
  absl::Status Lock() const;

 private:
  explicit DiskFile(int descriptor) : descriptor_(descriptor) {}

  FileDescriptor descriptor_;
};

// Makes a change to the names in `directory` durable.
absl::Status SyncDirectory(const std::filesystem::path& directory);

// Makes `directory`, an absolute path, and its missing parents, durably.
absl::Status MakeDirectories(const std::filesystem::path& directory);

}  // namespace clserve
