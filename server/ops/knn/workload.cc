#include "server/ops/knn/workload.h"

#include <limits>

#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/tree/walk.h"

namespace clserve::knn {

double Workload::ShorteningSeconds(int64_t rows) const {
  if (width == 0) return 0;
  return BruteForceCostsOf(facts, space).launch +
         static_cast<double>(rows) * ShorteningSecondsPerRow(facts, space, width);
}

absl::StatusOr<MeanVisits> ProbeVisits(CommandQueue& queue, const Tree& tree, const Points& points,
                                       const Rows& queries, const Workload& work, double limit,
                                       int64_t budget) {
  ASSIGN_OR_RETURN(const Rows some,
                   Points(queries).Sample(queue, std::min(work.OfProbe().m, queries.count)));
  ASSIGN_OR_RETURN(const auto counts,
                   CountVisits(queue, tree, points, some, work.k, limit, budget));
  MeanVisits mean;
  for (const VisitCount& count : counts) {
    // A query that gave up would have gone on for a good while, and now needs brute force.
    const double weight = (count.all > budget ? 2.0 : 1.0) / static_cast<double>(counts.size());
    mean.all += weight * count.all;
    mean.measuring += weight * count.measuring;
  }
  return mean;
}

absl::StatusOr<MeasuredTree> BuildAndMeasure(CommandQueue& queue, const Rows& points,
                                             const Axes* axes, const IndexOptions& options,
                                             bool to_the_end) {
  ASSIGN_OR_RETURN(Tree tree, axes != nullptr ? BuildShortTree(queue, points, *axes, options)
                                              : BuildTree(queue, points, options));
  const Workload work = {queue.facts(),
                         points.space,
                         points.count,
                         kLargeBatch,
                         std::min(Pruning::kMeasuredK + 1, points.count),
                         axes != nullptr ? axes->width : 0};
  // The measure serves searches of every size. A walk that stopped at a batch's budget could make
  // a useless tree look cheap for a lone query, whose budget is often far larger.
  const Workload lone = {work.facts, work.space, work.n, 1, work.k, work.width};
  const int64_t budget = to_the_end ? std::numeric_limits<int64_t>::max()
                                    : std::max(work.VisitBudget(), lone.VisitBudget());
  ASSIGN_OR_RETURN(const MeanVisits visits,
                   ProbeVisits(queue, tree, Points(points), points, work,
                               std::numeric_limits<double>::infinity(), budget));
  return MeasuredTree{std::move(tree), Pruning::Measured(points.count, visits)};
}

}  // namespace clserve::knn
