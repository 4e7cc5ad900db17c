#pragma once

#include <sys/types.h>

#include <cstdint>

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
  struct Facts {
    size_t size = 0;
    int64_t modified_nanoseconds = 0;
    mode_t mode = 0;
  };

  DiskFile() = default;
  explicit DiskFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor() const { return descriptor_.get(); }

  // DATA_LOSS unless it is a regular file.
  absl::StatusOr<Facts> Examine() const;
  // The same, but from the kernel's cache, so that it never waits for an NFS server.
  absl::StatusOr<Facts> ExamineCached() const;
  // Removes the permissions of users other than the owner and the group, if this process may.
  void CloseToOthers(const Facts& facts) const;
  // DATA_LOSS if the file ends before `target` is full.
  absl::Status Read(size_t offset, const Bytes& target) const;
  absl::Status Write(size_t offset, absl::string_view data) const;
  // Starts writing a range to the disk without waiting for it, so that Sync has less left to do.
  void StartSync(size_t offset, size_t size) const;
  absl::Status Sync() const;
  // What is free on the file system that holds the file.
  absl::StatusOr<size_t> FreeBytes() const;

 private:
  FileDescriptor descriptor_;
};

}  // namespace clserve
