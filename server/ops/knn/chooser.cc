#include "server/ops/knn/chooser.h"

#include "server/ops/knn/brute_force.h"

namespace clserve::knn {

SearcherPtr MakeSearcher(Rows points, const IndexOptions& /*options*/, bool /*reused*/) {
  return MakeBruteForce(std::move(points));
}

Footprint SearcherFootprint(const DeviceFacts& facts, const Space& space,
                            const IndexOptions& /*options*/, int64_t k) {
  return BruteForceFootprint(facts, space, k);
}

double SearcherSeconds(const DeviceFacts& facts, const Space& space,
                       const IndexOptions& /*options*/, int64_t n, int64_t m, int64_t k,
                       bool built) {
  return BruteForceSeconds(facts, space, n, m, k, built);
}

}  // namespace clserve::knn
