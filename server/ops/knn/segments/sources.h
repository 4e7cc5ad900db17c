// Turns the eligible rows of some segments into sets of points that are ready to search.
#pragma once

#include "server/ops/knn/eligible.h"
#include "server/ops/knn/merge.h"
#include "server/ops/knn/searcher.h"
#include "server/ops/knn/segments/placement.h"
#include "server/ops/knn/segments/scope.h"

namespace clserve::knn {

// Points that are ready to search. All their rows were written after those of earlier sources.
struct Source {
  const Points& points;
  // Null if all the points are eligible. Otherwise at least one is.
  const Eligible* eligible = nullptr;
  RowNumbering numbering;
  Searcher& searcher;
  // Whether the searcher lasts only as long as this source.
  bool is_temporary = false;
  // If this is set, no source follows. The last source may lack it, if the rows after it are all
  // left out.
  bool ends_snapshot = false;
  // Unless this is null, the visitor may call it to have the next partition visited while this
  // source is still held, and so put off waiting for its search. It ends no tile. It returns false
  // if no partition follows, or there is no room to hold it too.
  std::function<absl::StatusOr<bool>()> visit_next = nullptr;

  int64_t eligible_count() const { return eligible != nullptr ? eligible->count : points.count(); }
};

// What will be asked of each source, from which the fastest way to make it is predicted.
struct Demand {
  int64_t queries = 0;
  int64_t k = 1;
};

class PooledPartitions;

using VisitSource = absl::FunctionRef<absl::Status(const Source&)>;
using VisitPooled = std::function<absl::Status(const PooledPartitions&)>;

// Visits the sources in order, loading what they need. Fails on a bad point. Unless
// `visit_pooled` is null, it takes the place of the sources that are best searched together.
absl::Status ForEachSource(CommandQueue& queue, const Placement& placement, const Scope& scope,
                           const Demand& demand, VisitSource visit,
                           const VisitPooled& visit_pooled = nullptr);
// Checks every point without searching. A call with no queries must still refuse bad points.
inline absl::Status ReadEveryPoint(CommandQueue& queue, const Placement& placement) {
  return ForEachSource(queue, placement, {}, {}, [](const Source&) { return absl::OkStatus(); });
}

}  // namespace clserve::knn
