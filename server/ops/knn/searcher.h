#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "server/opencl/command_queue.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// One tile of queries against one chunk of points.
struct SearchTask {
  // Gives the task its `sums` and `rows`.
  absl::Status AllocateResults(CommandQueue& queue) {
    const size_t places = queries.count * k;
    ASSIGN_OR_RETURN(sums, queue.Allocate(places * queries.space.real_bytes()));
    ASSIGN_OR_RETURN(rows, queue.Allocate(places * sizeof(uint32_t)));
    return absl::OkStatus();
  }

  Rows queries;
  // At most the number of points.
  int64_t k = 1;
  // Only points whose sum is at most `limit` are neighbours. It is infinite or a value of the
  // search type. If `limits` is not null, it holds a tighter one for each query (LimitOf in
  // distance.cl).
  double limit = std::numeric_limits<double>::infinity();
  Buffer limits;

  // The results, each [queries.count, k] and in order of (sum, row): sums of the search type, and
  // uint32 rows of the chunk. Places without a neighbour get INFINITY and NO_ROW.
  Buffer sums;
  Buffer rows;

  // Counts the queries that a slower scan finished.
  int64_t* rescanned = nullptr;

  // Queues what follows the search; may be empty. To save a wait, a searcher may call it before its
  // own last one, once every query has results. If it changes any afterwards it must call it again.
  std::function<absl::Status()> deliver;
};

// Device memory that a searcher needs, at its peak, beside the prepared rows and the results.
// Chunks and tiles are sized by it. No single buffer may be larger than this says in all.
struct Footprint {
  size_t bytes_per_point = 0;
  size_t bytes_per_query = 0;
};

// Finds neighbours among one chunk of prepared points, on the device that holds them. What it
// builds it keeps in a DeviceCache, from first need. Thread-safe.
class Searcher {
 public:
  virtual ~Searcher() = default;

  // Builds what searches are likely to need, so that the first is as fast as the rest.
  virtual absl::Status Build(CommandQueue& queue) = 0;

  // Queues the search, calling EndTile within long work, and says what it used.
  virtual absl::StatusOr<Algorithm> Search(CommandQueue& queue, const SearchTask& task) = 0;
};

using SearcherPtr = std::shared_ptr<Searcher>;

}  // namespace clserve::knn
