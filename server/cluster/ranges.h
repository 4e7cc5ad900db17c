// Which server of a group searches which rows.
//
// Rows' numbers are cut into ranges of one width, which are dealt by rendezvous hashing with
// bounded loads: each range goes to the server whose hash with it is highest, among those that do
// not yet have a full share. So servers agree without talking, and a change of the group moves few
// ranges.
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

struct GroupMember {
  std::string address;
  bool is_up = true;
};

// For each of `members`, of which one must be up, its part of the ranges of `share`. The part of a
// member that is down is dealt again among those that are up, so no other range moves meanwhile.
std::vector<RowShare> DealRanges(const RowShare& share, const std::string& index_name,
                                 std::span<const GroupMember> members);

}  // namespace clserve
