#include "server/ops/knn/workload.h"

#include <limits>

#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {

absl::StatusOr<double> ProbeVisits(CommandQueue& queue, const Tree& tree, const Rows& queries,
                                   const Workload& work, double limit, int64_t budget) {
  ASSIGN_OR_RETURN(const Rows some,
                   Points(queries).Sample(queue, std::min(work.OfProbe().m, queries.count)));
  ASSIGN_OR_RETURN(const auto counts, CountVisits(queue, tree, some, work.k, limit, budget));
  double total = 0;
  // A query that gave up would have gone on for a good while, and now needs brute force.
  for (const double visits : counts) total += visits > budget ? 2 * visits : visits;
  return total / counts.size();
}

absl::StatusOr<MeasuredTree> BuildAndMeasure(CommandQueue& queue, const Rows& points,
                                             const IndexOptions& options, bool to_the_end) {
  ASSIGN_OR_RETURN(Tree tree, BuildTree(queue, points, options));
  const Workload work = {queue.facts(), points.space, points.count, kLargeBatch,
                         std::min(Pruning::kMeasuredK + 1, points.count)};
  // The measure serves searches of every size. A walk that stopped at a batch's budget could make
  // a useless tree look cheap for a lone query, whose budget is often far larger.
  const Workload lone = {work.facts, work.space, work.n, 1, work.k};
  const int64_t budget = to_the_end ? std::numeric_limits<int64_t>::max()
                                    : std::max(work.VisitBudget(), lone.VisitBudget());
  ASSIGN_OR_RETURN(
      const double visits,
      ProbeVisits(queue, tree, points, work, std::numeric_limits<double>::infinity(), budget));
  return MeasuredTree{std::move(tree), Pruning::Measured(points.count, visits)};
}

}  // namespace clserve::knn
