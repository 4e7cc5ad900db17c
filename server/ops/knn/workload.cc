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

absl::StatusOr<VisitSummary> ProbeVisits(CommandQueue& queue, const Tree& tree,
                                         const Points& points, const Rows& queries,
                                         const Workload& work, double limit, int64_t budget) {
  ASSIGN_OR_RETURN(const Rows some,
                   Points(queries).Sample(queue, std::min(work.OfProbe().m, queries.count)));
  ASSIGN_OR_RETURN(const auto counts,
                   CountVisits(queue, tree, points, some, work.k, limit, budget));
  VisitSummary summary;
  summary.least_measuring = std::ranges::min(counts, {}, &VisitCount::measuring).measuring;
  summary.most = std::ranges::max(counts, {}, &VisitCount::all).all;
  for (const VisitCount& count : counts) {
    // A query that gave up would have gone on for a good while, and now needs brute force.
    const double weight = (count.all > budget ? 2.0 : 1.0) / static_cast<double>(counts.size());
    summary.all += weight * count.all;
    summary.measuring += weight * count.measuring;
  }
  return summary;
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
  const Workload lone = work.OfQueries(1);
  const int64_t budget = to_the_end ? std::numeric_limits<int64_t>::max()
                                    : std::max(work.VisitBudget(), lone.VisitBudget());
  ASSIGN_OR_RETURN(const VisitSummary visits,
                   ProbeVisits(queue, tree, Points(points), points, work,
                               std::numeric_limits<double>::infinity(), budget));
  // A tree helps with long rows only if the data has structure, and its queries may then differ
  // widely.
  const double unevenness =
      points.space.d > kMaxTreeWidth ? UnevennessOf(visits, work.OfProbe().m) : 1;
  return MeasuredTree{std::move(tree), Pruning::Measured(points.count, visits), unevenness};
}

}  // namespace clserve::knn
