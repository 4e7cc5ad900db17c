#include "server/ops/knn/segments/row_share.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clserve {

int64_t RowsBelow(const RowLabels& segment, int64_t number) {
  if (!segment.numbers) return std::clamp<int64_t>(number - segment.first_number, 0, segment.rows);
  int64_t low = 0;
  for (int64_t high = segment.rows; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (segment.NumberAt(middle) < number) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

absl::InlinedVector<RowRun, 1> RowShare::RunsOf(const RowLabels& segment) const {
  absl::InlinedVector<RowRun, 1> runs;
  const auto add = [&](int64_t first, int64_t end) {
    const auto at = [&](double fraction) {
      return first + static_cast<int64_t>(fraction * static_cast<double>(end - first));
    };
    if (at(to) > at(from)) runs.push_back({at(from), at(to) - at(from)});
  };
  if (range_width == 0 || segment.rows == 0) {
    add(0, segment.rows);
    return runs;
  }
  const int64_t last = segment.NumberAt(segment.rows - 1) / range_width;
  for (auto range = std::ranges::lower_bound(ranges, segment.NumberAt(0) / range_width);
       range != ranges.end() && *range <= last; ++range) {
    add(RowsBelow(segment, *range * range_width), RowsBelow(segment, (*range + 1) * range_width));
  }
  return runs;
}

std::string RowShare::Key() const {
  if (is_all()) return "";
  return absl::StrCat(range_width, ":", absl::StrJoin(ranges, ","), ":",
                      std::bit_cast<uint64_t>(from), ":", std::bit_cast<uint64_t>(to));
}

}  // namespace clserve
