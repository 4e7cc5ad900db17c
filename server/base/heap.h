// Keeps the memory that malloc holds but nobody uses in proportion to the server's budget. Buffers
// of many sizes that come and go leave holes, and the program tells malloc to keep them, since
// touching new pages costs as much as copying a message.
#pragma once

#include <cstddef>

namespace clserve {

// Gives malloc fewer arenas if `budget_bytes` is small. Call it before any thread starts.
void LimitArenasFor(size_t budget_bytes);

// Not thread-safe.
class HeapTrimmer {
 public:
  explicit HeapTrimmer(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Returns the holes' pages to the system if the process has outgrown the budget. Call it often.
  void TrimIfOverBudget();

 private:
  const size_t budget_bytes_;
  // The least that has been resident since the last trim.
  size_t low_mark_bytes_ = 0;
};

}  // namespace clserve
