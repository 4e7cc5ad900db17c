// A GPU's fastest way to find short lists in few dimensions: one work-item walks the tree for each
// query, and notes what it finds. The lists are then made from the notes.
#pragma once

#include "server/ops/knn/radius/sink.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {

// What a walk of one page of queries leaves for making their lists.
struct WalkNotes {
  // Both are empty if there has been no walk.
  std::shared_ptr<const Tree> tree = nullptr;
  std::optional<SearchTask> task = {};
  Buffer notes = {};
  GivenUp given_up = {};
};

// What the WalkNotes of a page take for each query, if the space can have any. Its last group of
// queries takes as much as a full one.
size_t NoteBytesPerQuery(const DeviceFacts& facts, const Space& space);

// Gives `sink` the pairs of those queries that suit a solo walk, and returns the others, in a good
// order for walking. If their list is null, they are all the queries. It may wait for the queue.
//
// Unless `kept` is null, a sink that only counts leaves its notes there. A later call for the same
// queries and tree then makes their lists with no walk.
absl::StatusOr<GivenUp> WalkSolo(CommandQueue& queue, const Source& source,
                                 const std::shared_ptr<const Tree>& tree, const SearchTask& task,
                                 const Sink& sink, WalkNotes* kept);

}  // namespace clserve::knn
