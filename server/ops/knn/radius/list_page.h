// The lists of consecutive queries, and how their counts become offsets.
#pragma once

#include "server/ops/knn/radius/solo_walk.h"

namespace clserve::knn {

struct ListPage {
  int64_t first_query = 0;
  int64_t queries = 0;
  // Where the first list starts in the whole result.
  int64_t first_entry = 0;
  int64_t length = 0;
  // No list has more entries than this.
  int64_t longest = 0;
  // What counting these very queries has left, or null.
  WalkNotes* notes = nullptr;
  // While the lists are made, the buffers that kernels/knn/radius/lists.cl takes.
  Buffer offsets = {};
  Buffer entries = {};
};

// Turns the int64 `counts` of the page's queries into the places where their lists end, and sets
// the page's `length` and `longest`. Waits for the queue.
absl::Status AccumulateCounts(CommandQueue& queue, const Buffer& counts, ListPage& page);

// What AccumulateCounts allocates at most.
size_t AccumulatingBytes(int64_t queries);

// Cuts a page into pages of at most `most_entries`, which its longest list must not exceed.
// `offsets` has the start of each of its lists, and the end of the last.
std::vector<ListPage> CutPage(const ListPage& page, std::span<const int64_t> offsets,
                              int64_t most_entries);

}  // namespace clserve::knn
