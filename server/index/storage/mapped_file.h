#pragma once

#include <memory>

#include "server/index/storage/disk_file.h"

namespace clserve {

// The start of a file, mapped read-only. It needs no descriptor once it is made. Thread-safe.
//
// Reading a mapping raises SIGBUS if the disk fails, if someone truncates the file, or if another
// NFS client removes it. That must not end the server, so the whole mapping then turns to zeros and
// is marked as lost. Whoever has read it must ask `lost` before trusting the result.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  // Well below the 65,530 mappings that Linux allows a process by default.
  static constexpr size_t kMaxMappedFiles = 20'000;

  // `size` must not be 0. RESOURCE_EXHAUSTED if too many files are mapped.
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Map(const DiskFile& file, size_t size);
  ~MappedFile();

  // The result keeps the file mapped.
  Bytes Range(size_t offset, size_t size) const {
    return {shared_from_this(), data_ + offset, size};
  }
  // Brings a range in from the disk in large reads, which is faster than a fault for each page.
  void Prefetch(size_t offset, size_t size) const;
  bool lost() const;
  // For whoever learns that the file no longer has the bytes that were mapped. It cannot be undone.
  void MarkLost() const;

 private:
  MappedFile(std::byte* data, size_t size, size_t slot) : data_(data), size_(size), slot_(slot) {}

  std::byte* const data_;
  const size_t size_;
  const size_t slot_;
};

using MappedFilePtr = std::shared_ptr<const MappedFile>;

}  // namespace clserve
