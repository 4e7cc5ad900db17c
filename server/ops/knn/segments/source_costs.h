#pragma once

#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

// Predicts how long the ways of searching `n` rows of one segment take, for one demand. The
// arguments must outlive this.
class SourceCosts {
 public:
  SourceCosts(const DeviceFacts& facts, const Placement::Placed& placed, const Demand& demand);

  // Building their screen or tree, and a search once that is done.
  double BuildingSeconds(int64_t n) const;
  double BuiltSearchSeconds(int64_t n) const { return SearchSeconds(n, /*built=*/true); }
  // A search with no tree, which builds a screen only if that pays at once.
  double OneOffBruteForceSeconds(int64_t n) const;
  // Bringing them from the host, and searching them once.
  double StreamedSearchSeconds(int64_t n) const;
  // A search of built points that leaves out those which are not `eligible`.
  double BitmapSeconds(const Source& source, const Eligible& eligible, bool is_filtered) const;
  // Copying them out of `points`, and doing that in pieces which are each searched once.
  double GatherSeconds(const Points& points, int64_t n) const;
  double GatheredSearchSeconds(const Points& points, int64_t n) const;

 private:
  double SearchSeconds(int64_t n, bool built) const;

  const DeviceFacts& facts_;
  const SegmentSpec& spec_;
  const SegmentLayout& layout_;
  const Demand& demand_;
};

}  // namespace clserve::knn
