#include "server/ops/knn/segments/positions.h"

#include <algorithm>

#include "server/ops/primitives/gather.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {

int64_t PositionCount(const Snapshot& snapshot) {
  int64_t rows = 0;
  for (const LiveSegment& part : snapshot.segments) rows += part.live.size();
  return rows;
}

bool PositionsAreIndices(const Snapshot& snapshot) {
  int64_t position = 0;
  for (const LiveSegment& part : snapshot.segments) {
    const Labels& labels = *part.labels;
    if (labels.ReturnedIndices() != nullptr || labels.first_number != position) return false;
    position += labels.rows;
  }
  return true;
}

absl::StatusOr<Buffer> FetchRowsAt(CommandQueue& queue, const Snapshot& snapshot,
                                   std::span<const int64_t> positions) {
  const size_t row_bytes = snapshot.info.points.shape[1] * SizeOf(snapshot.info.points.dtype);
  ASSIGN_OR_RETURN(Buffer fetched, queue.Allocate(positions.size() * row_bytes));
  const RowLocator locator(snapshot);
  for (size_t done = 0, count = 0; done < positions.size(); done += count) {
    const auto [segment, first_row] = locator.Find(positions[done]);
    Value& points = *snapshot.segments[segment].points;
    const std::span<const int64_t> rest = positions.subspan(done);
    const int64_t reach = std::min<int64_t>(points.spec().shape[0] - first_row, UINT32_MAX);
    count = std::ranges::lower_bound(rest, rest[0] + reach) - rest.begin();
    if (static_cast<size_t>(rest[count - 1] - rest[0]) == count - 1) {
      RETURN_IF_ERROR(FetchRange(queue, points, first_row * row_bytes, count * row_bytes, fetched,
                                 done * row_bytes));
      continue;
    }
    std::vector<uint32_t> rows(count);
    for (size_t i = 0; i < count; ++i) rows[i] = rest[i] - rest[0];
    ASSIGN_OR_RETURN(const Buffer some, FetchRows(queue, points, first_row, rows));
    RETURN_IF_ERROR(queue.Copy(some, 0, fetched, done * row_bytes, count * row_bytes));
  }
  return fetched;
}

void PositionsToIndices(const Snapshot& snapshot, const Tensor& positions, const Tensor& indices) {
  const RowLocator locator(snapshot);
  MapNeighbours(positions, indices, [&](int64_t position) {
    const auto [segment, row] = locator.Find(position);
    return snapshot.segments[segment].labels->IndexAt(row);
  });
}

absl::StatusOr<ValuePtr> IndicesOf(CommandQueue& queue, const Snapshot& snapshot,
                                   ValuePtr positions) {
  if (PositionsAreIndices(snapshot)) return positions;
  ASSIGN_OR_RETURN(Tensor indices, ReadToHost(queue, *positions));
  PositionsToIndices(snapshot, indices, indices);
  return Value::OnHost(std::move(indices));
}

}  // namespace clserve::knn
