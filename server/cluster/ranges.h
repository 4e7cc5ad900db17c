// Which server of a group searches which rows.
//
// Rows' numbers are cut into ranges of one width. Each range goes to the server whose hash with it
// is highest, so servers agree without talking, and one that comes or goes moves only its own.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/ops/knn/segments/row_share.h"
#include "server/ops/knn/segments/snapshot.h"

namespace clserve {

// The least width of an index's ranges, a power of two. It changes only when the live rows double
// or halve, and for a large index not at all.
int64_t LeastRangeWidth(const IndexInfo& index);

// All the rows of a snapshot, as ranges.
RowShare AllRanges(const Snapshot& snapshot);

// INVALID_ARGUMENT unless another server could have dealt this share of the index.
absl::Status CheckRanges(const RowShare& share, const IndexInfo& index);

// For each of `servers`, of which there must be some, its part of the ranges of `share`.
std::vector<RowShare> DealRanges(const RowShare& share, const std::string& index_name,
                                 std::span<const std::string> servers);

}  // namespace clserve
