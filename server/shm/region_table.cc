#include "server/shm/region_table.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/arithmetic.h"
#include "common/host_limits.h"
#include "common/parallel.h"
#include "server/base/log.h"

namespace clserve {
namespace {

// Maps all of `file`, which is as large as `lease`, at an address that is a multiple of the huge
// page size. Linux uses huge pages only where addresses and file offsets are aligned alike.
absl::StatusOr<Bytes> MapAtHugePage(const FileDescriptor& file, Budget::Lease lease) {
  const size_t bytes = lease.bytes();
  const size_t spare = bytes + kHugePageBytes;
  void* const room = mmap(nullptr, spare, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a region");
  const std::shared_ptr<void> owner(
      room, [spare, held = std::move(lease)](void* start) { munmap(start, spare); });
  void* data = room;
  size_t left = spare;
  std::align(kHugePageBytes, bytes, data, left);
  if (mmap(data, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) ==
      MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "cannot map a region");
  }
  return Bytes(owner, data, bytes);
}

// Huge pages make a region nine times quicker to fill, pin and map. Linux gives them to shared
// memory only by collapsing small ones, of which it wants at least one. A kernel that refuses
// either advice supplies pages as they are touched.
void Populate(const Bytes& memory) {
  ForEachRun(CeilDiv(memory.size(), kHugePageBytes), memory.size(), [&](size_t first, size_t end) {
    std::byte* const start = memory.data() + first * kHugePageBytes;
    const size_t bytes = std::min(end * kHugePageBytes, memory.size()) - first * kHugePageBytes;
    for (size_t offset = 0; offset < bytes; offset += kHugePageBytes) start[offset] = std::byte{0};
    madvise(start, bytes, MADV_COLLAPSE);
    madvise(start, bytes, MADV_POPULATE_WRITE);
  });
}

}  // namespace

absl::StatusOr<RegionTable::Created> RegionTable::Create(size_t bytes) {
  if (bytes == 0) return Invalid("a region's size must be at least 1");
  // A size beyond the limit is refused as it stands, since rounding it could overflow.
  const size_t paged =
      bytes > host_budget_.limit() ? bytes : RoundUp<size_t>(bytes, sysconf(_SC_PAGESIZE));
  ASSIGN_OR_RETURN(Budget::Lease lease, host_budget_.Reserve(paged));

  FileDescriptor file(memfd_create("clserve-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file.get() < 0 || ftruncate(file.get(), static_cast<off_t>(paged)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a region");
  }
  ASSIGN_OR_RETURN(Bytes memory, MapAtHugePage(file, std::move(lease)));
  Populate(memory);
  for (const auto& device : devices_) {
    // A region that a device cannot pin still works, through the queues' staging.
    absl::StatusOr<Bytes> pinned = device->Pin(memory);
    if (pinned.ok()) {
      memory = *std::move(pinned);
    } else {
      Log(LogLevel::kWarning, "region_not_pinned", {{"error", pinned.status().message()}});
    }
  }

  std::string id = ids_.NewId();
  const MutexLock lock(mutex_);
  regions_[id] = memory.Sub(0, bytes);
  return Created{std::move(id), std::move(file)};
}

void RegionTable::Remove(absl::string_view id) {
  MutexLock lock(mutex_);
  const auto removed = regions_.extract(id);
  lock.Unlock();
}

absl::StatusOr<Bytes> RegionTable::Find(absl::string_view id, uint64_t offset, uint64_t size,
                                        absl::string_view field) const {
  const MutexLock lock(mutex_);
  const auto found = regions_.find(id);
  if (found == regions_.end()) return ids_.Unknown("region", id);
  if (!RangeFits(offset, size, found->second.size())) {
    return Invalid(field, " is ", size, " bytes at offset ", offset, "; it must lie within the ",
                   found->second.size(), " bytes of its region");
  }
  return found->second.Sub(offset, size);
}

size_t RegionTable::size() const {
  const MutexLock lock(mutex_);
  return regions_.size();
}

}  // namespace clserve
