#pragma once

#include <limits>

#include "server/opencl/command_queue.h"
#include "server/ops/knn/eligible.h"
#include "server/ops/knn/rows.h"

namespace clserve::knn {

// Some queries, and room for their neighbours among one set of points.
struct SearchTask {
  // Gives the task its `sums` and `rows`.
  absl::Status AllocateResults(CommandQueue& queue) {
    const size_t places = queries.count * k;
    ASSIGN_OR_RETURN(sums, queue.Allocate(places * queries.space.real_bytes()));
    ASSIGN_OR_RETURN(rows, queue.Allocate(places * sizeof(uint32_t)));
    return absl::OkStatus();
  }

  // The queries as the Coordinates of kernels/knn/difference.cl.
  const Buffer& coordinates() const { return exact_queries ? exact_queries : queries.values; }
  // Adds the macros that `program` needs to read those.
  Program ReadingQueries(Program program) const {
    if (residuals) program.Define("RESIDUALS");
    return program;
  }

  Buffer eligible_bits() const { return eligible != nullptr ? eligible->bits : Buffer(); }
  double eligible_share() const { return eligible != nullptr ? eligible->share() : 1; }

  // Rounded to the search type.
  Rows queries;
  // The queries without rounding, each value in Space::CoordinateBytes. Null unless rounding
  // changed a value, which `residuals` then says, or the metric has parameters.
  Buffer exact_queries = {};
  bool residuals = false;
  // At most the number of eligible points.
  int64_t k = 1;
  // Only points whose sum is at most `limit` are neighbours. It is infinite or a value of the
  // search type. If `limits` is not null, it holds a tighter one for each query (LimitOf in
  // distance.cl).
  double limit = std::numeric_limits<double>::infinity();
  Buffer limits = {};
  // If `limits` are the sums of the k-th nearest among other points, how many those were.
  int64_t earlier_points = 0;
  // Unless null, only these points are neighbours.
  const Eligible* eligible = nullptr;
  // Whether a filter chose the eligible points, and not deletions alone. Such a search says little
  // about others, so searchers learn nothing from it.
  bool is_filtered = false;
  // How many tasks, one within the other, have left these queries unfinished.
  int depth = 0;

  // The results, each [queries.count, k] and in order of (sum, row): sums of the search type, and
  // uint32 rows of the points. Places without a neighbour get INFINITY and NO_ROW.
  Buffer sums = {};
  Buffer rows = {};

  // Counts the queries that a slower scan finished.
  int64_t* rescanned = nullptr;
};

}  // namespace clserve::knn
