// Sorts the lists of a radius search, each nearest first.
#pragma once

#include "server/opencl/command_queue.h"

namespace clserve::knn {

// The lists of consecutive queries, as kernels/knn/radius/lists.cl takes them.
struct ListPage {
  int64_t queries() const { return std::ssize(offsets) - 1; }
  int64_t length() const { return offsets.back() - offsets.front(); }

  // Where each list starts in the whole result, and where the last ends.
  std::span<const int64_t> offsets;
  Buffer offsets_on_device = {};
  Buffer entries = {};
};

// What SortLists allocates at most, for a page of this many entries.
size_t SortingBytes(int64_t length);

// `program` is that of lists.cl.
absl::Status SortLists(CommandQueue& queue, const Program& program, const ListPage& page);

}  // namespace clserve::knn
