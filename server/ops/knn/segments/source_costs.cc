#include "server/ops/knn/segments/source_costs.h"

#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/segments/segment.h"

namespace clserve::knn {

SourceCosts::SourceCosts(const DeviceFacts& facts, const Placement::Placed& placed,
                         const Demand& demand)
    : facts_(facts), spec_(placed.segment->spec()), layout_(placed.layout), demand_(demand) {}

double SourceCosts::BuildingSeconds(int64_t n) const {
  return SearcherSeconds(facts_, spec_.space, spec_.options, n, 0, 1, /*built=*/false);
}

double SourceCosts::SearchSeconds(int64_t n, bool built) const {
  if (n == 0) return 0;
  return SearcherSeconds(facts_, spec_.space, spec_.options, n, demand_.queries,
                         std::min(demand_.k, n), built);
}

double SourceCosts::OneOffBruteForceSeconds(int64_t n) const {
  return BruteForceSeconds(facts_, spec_.space, n, demand_.queries, std::min(demand_.k, n),
                           /*built=*/false);
}

double SourceCosts::StreamedSearchSeconds(int64_t n) const {
  const auto bytes = static_cast<double>(n * spec_.space.given_row_bytes(spec_.given));
  return bytes * HostCostsOf(facts_).streamed_byte + SearchSeconds(n, /*built=*/false);
}

double SourceCosts::BitmapSeconds(const Source& source, const Eligible& eligible,
                                  bool is_filtered) const {
  return SecondsWithBitmap(facts_, spec_.space, spec_.options, eligible.points, eligible.count,
                           demand_.queries, std::min(demand_.k, eligible.count), is_filtered,
                           source.searcher.FindSpareTree(source.points).get());
}

double SourceCosts::GatherSeconds(const Points& points, int64_t n) const {
  const HostCosts host = HostCostsOf(facts_);
  const BruteForceCosts device = BruteForceCostsOf(facts_, spec_.space);
  const double row =
      points.stored()
          ? host.listed_row + host.fetched_row.Of(points.stored()->given_row_bytes())
          : device.hidden + 2 * device.uncached_byte * static_cast<double>(layout_.row_bytes);
  return 3 * device.launch + static_cast<double>(n) * row;
}

double SourceCosts::GatheredSearchSeconds(const Points& points, int64_t n) const {
  if (n == 0) return 0;
  const int64_t rows = layout_.EqualPieceRows(n);
  return static_cast<double>(CeilDiv(n, rows)) *
         (GatherSeconds(points, rows) + SearchSeconds(rows, /*built=*/false));
}

}  // namespace clserve::knn
