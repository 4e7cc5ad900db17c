// Sorts the lists of a radius search, each nearest first.
#pragma once

#include "server/ops/knn/radius/list_page.h"

namespace clserve::knn {

// What SortLists allocates at most, for a page of this many entries.
size_t SortingBytes(int64_t length);

// `program` is that of lists.cl.
absl::Status SortLists(CommandQueue& queue, const Program& program, const ListPage& page);

}  // namespace clserve::knn
