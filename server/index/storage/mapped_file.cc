#include "server/index/storage/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

// The signal handler may take no lock, so mappings are registered in a fixed table of atomics.
struct MappingSlot {
  std::atomic<bool> taken;
  std::atomic<bool> lost;
  // Set after `size` and cleared first, so that a slot with a start is whole.
  std::atomic<std::byte*> start;
  std::atomic<size_t> size;
};

std::array<MappingSlot, MappedFile::kMaxMappedFiles> mapping_slots;
struct sigaction earlier_bus_action;

// Returning from here repeats the access that faulted.
void OnBusError(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (MappingSlot& slot : mapping_slots) {
    std::byte* const start = slot.start;
    const size_t size = slot.size;
    if (start == nullptr || start != slot.start) continue;
    if (address - reinterpret_cast<uintptr_t>(start) >= size) continue;
    slot.lost = true;
    constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (mmap(start, size, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
  }
  // The fault is in no mapped file, so the access is repeated under the earlier handler.
  sigaction(SIGBUS, &earlier_bus_action, nullptr);
}

void HandleBusErrors() {
  struct sigaction action {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_bus_action);
}

}  // namespace

absl::StatusOr<MappedFilePtr> MappedFile::Map(const DiskFile& file, size_t size) {
  static std::once_flag handling;
  std::call_once(handling, HandleBusErrors);

  void* const mapped = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (mapped == MAP_FAILED) return DiskError(errno, "map a file");
  auto* const data = static_cast<std::byte*>(mapped);
  for (size_t i = 0; i < mapping_slots.size(); ++i) {
    MappingSlot& slot = mapping_slots[i];
    if (slot.taken || slot.taken.exchange(true)) continue;
    slot.lost = false;
    slot.size = size;
    slot.start = data;
    return MappedFilePtr(new MappedFile(data, size, i));
  }
  munmap(mapped, size);
  return absl::ResourceExhaustedError(absl::StrCat("the server has its limit of ", kMaxMappedFiles,
                                                   " index files in use; release some indexes"));
}

MappedFile::~MappedFile() {
  mapping_slots[slot_].start = nullptr;
  munmap(data_, size_);
  mapping_slots[slot_].taken = false;
}

void MappedFile::Prefetch(size_t offset, size_t size) const {
  const size_t into_page = offset % getpagesize();
  // This is only advice: after a failure the pages come in as they are read.
  madvise(data_ + offset - into_page, size + into_page, MADV_POPULATE_READ);
}

bool MappedFile::lost() const { return mapping_slots[slot_].lost; }

void MappedFile::MarkLost() const { mapping_slots[slot_].lost = true; }

}  // namespace clserve
