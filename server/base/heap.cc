#include "server/base/heap.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "common/bytes.h"
#include "common/process_tuning.h"

namespace clserve {
namespace {

// Leaves out mapped files, which the kernel can drop.
size_t ResidentDataBytes() {
  std::ifstream status("/proc/self/status");
  size_t total_kib = 0;
  for (std::string word; status >> word;) {
    size_t kib = 0;
    if ((word == "RssAnon:" || word == "RssShmem:") && status >> kib) total_kib += kib;
  }
  return total_kib * kKiB;
}

}  // namespace

void LimitArenasFor(size_t budget_bytes) {
  // Each arena may keep 64 MiB at its top, which malloc_trim does not reach: an eighth in all.
  mallopt(M_ARENA_MAX,
          static_cast<int>(std::clamp<size_t>(budget_bytes / (512 * kMiB), 1, kMaxMallocArenas)));
}

void HeapTrimmer::TrimIfOverBudget() {
  const size_t resident = ResidentDataBytes();
  low_mark_bytes_ = std::min(low_mark_bytes_, resident);
  // With the budget full of live data, trimming again is of no use until new holes have formed.
  if (resident <= std::max(budget_bytes_, low_mark_bytes_ + budget_bytes_ / 8)) return;
  malloc_trim(0);
  low_mark_bytes_ = ResidentDataBytes();
}

}  // namespace clserve
