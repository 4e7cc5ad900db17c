#pragma once

#include <malloc.h>
#include <sys/resource.h>

#include "absl/synchronization/mutex.h"
#include "common/bytes.h"

namespace clserve {

inline constexpr int kMaxMallocArenas = 16;

// Fits the whole process for heavy gRPC traffic. For a program's main, never for a library.
inline void TuneProcessForTraffic() {
  // Debian's Abseil checks every lock of gRPC's for deadlocks, at five times the cost.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Messages come and go by the megabyte; faulting their pages in anew halves the throughput.
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
  mallopt(M_TOP_PAD, 16 * kMiB);
  mallopt(M_ARENA_MAX, kMaxMallocArenas);
  // Each connection and each shared region takes a descriptor.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace clserve
