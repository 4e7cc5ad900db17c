// Searches of a k-d tree. Their work is counted in "visits": points compared, with a box as two.
#pragma once

#include "server/ops/knn/searcher.h"
#include "server/ops/knn/tree/tree.h"

namespace clserve::knn {

// The queries that gave up, as SearchSome takes them.
struct GivenUp {
  Buffer which;
  int64_t count = 0;
  // Whether there are none, and SearchTask::deliver has been called.
  bool delivered = false;
};

struct WalkPlan {
  // A query gives up once it has made more visits than this.
  int64_t budget = 0;
  int64_t queries_per_tile = 1;
  // Whether to call SearchTask::deliver before the wait, betting that no query gives up.
  bool deliver_early = false;
  // If there are any, only these queries are walked.
  GivenUp only = {};
};

// Answers `task`, except for the queries that it returns. Waits, unless none can give up.
absl::StatusOr<GivenUp> WalkTree(CommandQueue& queue, const Tree& tree, const SearchTask& task,
                                 const WalkPlan& plan);

// The visits that each of a few `queries` makes; above `budget` if it gave up. Waits.
absl::StatusOr<std::vector<uint32_t>> CountVisits(CommandQueue& queue, const Tree& tree,
                                                  const Rows& queries, int64_t k, double limit,
                                                  int64_t budget);

// Whether such a search gives each query a work-item of a GPU, rather than a wide walk.
bool WalksSolo(const DeviceFacts& facts, const Space& space, int64_t m, int64_t k);

// The list in which a wide walk keeps one query's neighbours.
size_t ListBytes(const DeviceFacts& facts, const Space& space, int64_t k);

// What WalkTree needs beside the results.
size_t WalkBytesPerQuery(const DeviceFacts& facts, const Space& space, int64_t k);

}  // namespace clserve::knn
