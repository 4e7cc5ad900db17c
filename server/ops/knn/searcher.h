#pragma once

#include <functional>
#include <memory>

#include "server/ops/knn/points.h"
#include "server/ops/knn/task.h"

namespace clserve::knn {

class Screen;
struct FinalResults;
struct MeasuredTree;
struct Tree;

// A search whose commands are queued. Once they have run, every query has results, but for a few
// queries these may not be the nearest yet. They are always different eligible points with their
// true sums, or empty places. The caller can queue whatever uses the results before it calls
// Complete to find out, which usually saves a wait.
struct QueuedSearch {
  // Finishes the unfinished queries, and returns whether there were any. If so, whatever was
  // computed from the results must be computed again. Waits for the queue unless the results are
  // known to be final.
  absl::StatusOr<bool> Complete() const { return complete ? complete() : false; }

  Algorithm algorithm = Algorithm::kBruteForce;
  // Null if the results are final.
  std::function<absl::StatusOr<bool>()> complete = nullptr;
  // Whether the results go straight to the `final_results` of Begin.
  bool is_reported = false;
};

// Finds neighbours among one set of points, on one device. It keeps what it builds from them, from
// first need until the device wants the room. Thread-safe.
class Searcher {
 public:
  virtual ~Searcher() = default;

  // Builds what searches are likely to need, so that the first is as fast as the rest.
  virtual absl::Status Build(CommandQueue& queue, const Points& points) = 0;

  // Queues the search, calling EndTile within long work. The arguments must outlive the result.
  // `final_results` is null unless the results are to be merged with no others. The searcher may
  // then fill those in place of the task's own.
  virtual absl::StatusOr<QueuedSearch> Begin(CommandQueue& queue, const Points& points,
                                             const SearchTask& task,
                                             const FinalResults* final_results) = 0;

  // Begins a search and completes it.
  absl::Status Search(CommandQueue& queue, const Points& points, const SearchTask& task) {
    ASSIGN_OR_RETURN(const QueuedSearch queued,
                     Begin(queue, points, task, /*final_results=*/nullptr));
    return queued.Complete().status();
  }

  // What speeds up a search whose limits are known in advance, such as a radius search. At most one
  // is set, and with neither every point is measured.
  struct TreeOrScreen {
    std::shared_ptr<const Tree> tree = nullptr;
    std::shared_ptr<const Screen> screen = nullptr;
  };
  // Returns whichever is fastest for `queries`, and builds it if need be. There is no screen for
  // rows that are not on the device.
  virtual absl::StatusOr<TreeOrScreen> TreeOrScreenFor(CommandQueue& queue, const Points& points,
                                                       int64_t queries) = 0;

  // The screen that searches start with. Null unless that is on the device now.
  virtual std::shared_ptr<const Screen> FindScreen(CommandQueue& queue, const Points& points) = 0;

  // A tree that searches use but do not plan, so that only this searcher knows of it. Null unless
  // one is on the device now.
  virtual std::shared_ptr<const MeasuredTree> FindSpareTree(const Points& /*points*/) const {
    return nullptr;
  }

  // The device memory that its trees and screens take now.
  virtual size_t HeldBytes() const = 0;
};

// How a searcher will be used.
struct SearcherUse {
  // False if it serves one search on one queue, which must then repay all that is built.
  bool reused = false;
  // Whether searches have reserved memory for the fine screen beside the coarse one. If not, it is
  // built only in spare room.
  bool plans_second_screen = true;
  // How many points the whole segment has, if these are only a partition of it.
  int64_t segment_points = 0;
};

}  // namespace clserve::knn
