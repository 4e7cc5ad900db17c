// Searches of a k-d tree. Their work is counted in "visits": points compared, with a box as two.
// In a tree of short rows, measuring a full row counts as the visits that take as long.
#pragma once

#include "server/ops/knn/points.h"
#include "server/ops/knn/task.h"
#include "server/ops/knn/tree/tree.h"

namespace clserve::knn {

struct FinalResults;

// The queries that gave up, as SearchListedQueries takes them.
struct GivenUp {
  Buffer which;
  int64_t count = 0;
};

// A tree of short rows has at most this many coordinates.
inline constexpr int64_t kMaxTreeWidth = 16;

struct WalkPlan {
  // A query gives up once it has made more visits than this.
  int64_t budget = 0;
  int64_t queries_per_tile = 1;
  // As in Searcher::Begin. Null if `only` has any queries.
  const FinalResults* final_results = nullptr;
  // If there are any, only these queries are walked.
  GivenUp only = {};
};

// A walk whose commands are queued.
struct QueuedWalk {
  // Waits for the queue, unless no query can give up.
  absl::StatusOr<GivenUp> Wait(CommandQueue& queue) const;

  // The queries that give up, and their number. Null if none can.
  Buffer unfinished;
  Buffer unfinished_count;
  // Whether it fills the plan's final results, and not the task's sums and rows. Only a solo walk
  // does.
  bool is_reported = false;
};

// Answers `task`. A query that gives up has results too, but perhaps not the nearest. For a tree of
// short rows, the `points` must be on the device.
absl::StatusOr<QueuedWalk> WalkTree(CommandQueue& queue, const Tree& tree, const Points& points,
                                    const SearchTask& task, const WalkPlan& plan);

// The uint32 numbers of the task's queries, with those that fall in one leaf side by side. Null if
// sorting them would not pay.
absl::StatusOr<Buffer> OrderByLeaf(CommandQueue& queue, const Tree& tree, const SearchTask& task);

// The visits that each of a few `queries` makes; above `budget` if it gave up. Waits.
absl::StatusOr<std::vector<VisitCount>> CountVisits(CommandQueue& queue, const Tree& tree,
                                                    const Points& points, const Rows& queries,
                                                    int64_t k, double limit, int64_t budget);

// Whether such a search is a "solo" walk, with one work-item of a GPU for each query. Otherwise it
// is a "wide" walk, which compares a query with a whole block of points at once.
bool WalksSolo(const DeviceFacts& facts, const Space& space, int64_t m, int64_t k);

// The size of the list in which a wide walk keeps one query's neighbours.
size_t ListBytes(const DeviceFacts& facts, const Space& space, int64_t k);

// What WalkTree needs beside the results.
size_t WalkBytesPerQuery(const DeviceFacts& facts, const Space& space, int64_t k);

// A team of work-items for each query in the GPU shape, and a run of queries for each work-item in
// the CPU shape.
Grid GridOfQueries(const DeviceFacts& facts, size_t queries);

}  // namespace clserve::knn
