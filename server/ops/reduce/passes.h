// Divides a reduction into passes: kernels/reduce/pass.h explains their terms.
#pragma once

#include <vector>

#include "common/tensor.h"
#include "kernels/reduce/pass.h"

namespace clserve::reduce {

struct PlannedPass {
  int64_t segments() const { return slabs * static_cast<int64_t>(pass.segments_per_slab); }
  int64_t outputs() const { return segments() * (folds ? 1 : static_cast<int64_t>(pass.width)); }

  Pass pass;
  int64_t slabs;
  // Whether the columns of a segment are folded into one output.
  bool folds;
  // Whether its rows may be shared. Those of a pass that folds never are.
  bool may_share_rows;
};

// No total takes in more elements than this in one pass, so an int holds a sum of 16-bit integers.
inline constexpr int64_t kMostTerms = 32768;

// Plans at least one pass, for a shape that is not empty. `reduced` has a flag for each axis.
//
// `may_share_rows` says that several work-items may take the rows of one segment, in any order, so
// that segments can be longer. Nothing else in the plan depends on the device: without it, a sum of
// floats has the same bits on all.
std::vector<PlannedPass> PlanPasses(const Shape& shape, const std::vector<bool>& reduced,
                                    bool may_share_rows);

}  // namespace clserve::reduce
