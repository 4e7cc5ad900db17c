#include "server/ops/reduce/passes.h"

#include <algorithm>
#include <bit>

#include "common/arithmetic.h"

namespace clserve::reduce {
namespace {

// A change to any of these changes the last bits of sums of floats.

// A large GPU needs about this many columns in all to keep its memory busy.
constexpr int64_t kWantedColumns = int64_t{1} << 19;
// With fewer rows in a segment, the outputs would be a noticeable part of the traffic.
constexpr int64_t kLeastRows = 128;
// Rows are widened to this many elements, so that they fill a warp's loads and a CPU's vectors.
constexpr int64_t kWideRow = 128;
constexpr int64_t kNarrowRow = 16;
// A slab is worth widening only if it still has this many rows.
constexpr int64_t kLeastWidenedRows = 4;

// Where rows may be shared, fewer and longer segments do, which leaves less for the next pass. No
// result depends on these two.
constexpr int64_t kWantedSharedColumns = int64_t{1} << 16;
constexpr int64_t kLeastSharedRows = 256;

// A slab is [size, inner], and its first axis is reduced. Returns how many of its rows are read
// side by side, as one wider row.
int64_t RowsSideBySide(int64_t size, int64_t inner) {
  if (inner == 1) {
    if (size >= kLeastWidenedRows * kWideRow) return kWideRow;
    return size >= kLeastWidenedRows * kNarrowRow ? kNarrowRow : 1;
  }
  if (inner >= kWideRow) return 1;
  // The columns are not folded here, so the next pass has to read them all.
  const int64_t side_by_side =
      std::max<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(kWideRow, inner)), kNarrowRow);
  return size >= kLeastRows * side_by_side ? side_by_side : 1;
}

// Shortens the middle axis of [slabs, size, inner].
PlannedPass PlanPass(int64_t slabs, int64_t size, int64_t inner, bool may_share_rows) {
  const int64_t side_by_side = RowsSideBySide(size, inner);
  const bool folds = inner == 1;
  may_share_rows &= !folds;
  const int64_t rows = std::clamp(
      slabs * size * inner / (may_share_rows ? kWantedSharedColumns : kWantedColumns),
      may_share_rows ? kLeastSharedRows : kLeastRows, kMostTerms / (folds ? side_by_side : 1));
  return {.pass = {.length = static_cast<uint64_t>(size * inner),
                   .width = static_cast<uint64_t>(side_by_side * inner),
                   .rows = static_cast<uint64_t>(std::min(rows, CeilDiv(size, side_by_side))),
                   .segments_per_slab = static_cast<uint64_t>(CeilDiv(size, rows * side_by_side)),
                   .divisor = 1},
          .slabs = slabs,
          .folds = folds,
          .may_share_rows = may_share_rows};
}

}  // namespace

std::vector<PlannedPass> PlanPasses(const Shape& shape, const std::vector<bool>& reduced,
                                    bool may_share_rows) {
  std::vector<PlannedPass> passes;
  int64_t slabs = TensorSpec{.shape = shape}.elements();
  int64_t inner = 1;
  // From the last axis to the first. Neighbouring reduced axes are taken as one.
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0;) {
    int64_t size = 1;
    for (; axis >= 0 && (reduced[axis] || shape[axis] == 1); --axis) size *= shape[axis];
    slabs /= size;
    while (size > 1) {
      passes.push_back(PlanPass(slabs, size, inner, may_share_rows));
      size = passes.back().outputs() / (slabs * inner);
    }
    for (; axis >= 0 && !reduced[axis]; --axis) {
      inner *= shape[axis];
      slabs /= shape[axis];
    }
  }
  // With nothing to combine, the elements still have to be converted.
  if (passes.empty()) passes.push_back(PlanPass(1, 1, inner, may_share_rows));
  return passes;
}

}  // namespace clserve::reduce
