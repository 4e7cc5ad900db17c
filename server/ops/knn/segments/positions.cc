#include "server/ops/knn/segments/positions.h"

#include <algorithm>
#include <atomic>

#include "common/parallel.h"
#include "server/ops/knn/segments/row_share.h"
#include "server/ops/primitives/gather.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

// Whether every row's number is also its position, as it is until rows are removed from a segment.
bool PositionsAreNumbers(const Snapshot& snapshot) {
  int64_t position = 0;
  for (const LiveSegment& part : snapshot.segments) {
    if (part.labels->numbers || part.labels->first_number != position) return false;
    position += part.labels->rows;
  }
  return true;
}

// Replaces each int64 of `rows`, other than a -1, with `map` of it. Calls `map` on several threads.
void MapNeighbours(const Tensor& rows, const auto& map) {
  const std::span<int64_t> values = rows.As<int64_t>();
  // Looking a neighbour up takes about as long as copying this much.
  constexpr size_t kBytesOfWork = 96;
  ForEachRun(values.size(), values.size() * kBytesOfWork, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) values[i] = values[i] < 0 ? -1 : map(values[i]);
  });
}

// Replaces each position in `rows` with what `kLabelAt` gives for that row.
template <int64_t (RowLabels::*kLabelAt)(int64_t) const>
void PositionsToLabels(const Snapshot& snapshot, const Tensor& rows) {
  const RowLocator locator(snapshot);
  MapNeighbours(rows, [&](int64_t position) {
    const auto [segment, row] = locator.Find(position);
    return (*snapshot.segments[segment].labels.*kLabelAt)(row);
  });
}

}  // namespace

int64_t PositionCount(const Snapshot& snapshot) {
  int64_t rows = 0;
  for (const LiveSegment& part : snapshot.segments) rows += part.live.size();
  return rows;
}

bool PositionsAreIndices(const Snapshot& snapshot) {
  const auto returns_numbers = [](const LiveSegment& part) {
    return part.labels->ReturnedIndices() == nullptr;
  };
  return PositionsAreNumbers(snapshot) && std::ranges::all_of(snapshot.segments, returns_numbers);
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

void PositionsToIndices(const Snapshot& snapshot, const Tensor& rows) {
  if (!PositionsAreIndices(snapshot)) PositionsToLabels<&RowLabels::IndexAt>(snapshot, rows);
}

void PositionsToNumbers(const Snapshot& snapshot, const Tensor& rows) {
  if (!PositionsAreNumbers(snapshot)) PositionsToLabels<&RowLabels::NumberAt>(snapshot, rows);
}

bool NumbersToPositions(const Snapshot& snapshot, const Tensor& rows) {
  const int64_t count = PositionCount(snapshot);
  const bool all_are_live = count == snapshot.info.points.shape[0];
  if (all_are_live && PositionsAreNumbers(snapshot)) {
    return std::ranges::all_of(rows.As<int64_t>(),
                               [count](int64_t number) { return number >= -1 && number < count; });
  }
  std::vector<int64_t> last_numbers;
  std::vector<int64_t> first_positions = {0};
  for (const LiveSegment& part : snapshot.segments) {
    last_numbers.push_back(part.labels->NumberAt(part.labels->rows - 1));
    first_positions.push_back(first_positions.back() + part.labels->rows);
  }
  std::atomic<bool> all_known = true;
  MapNeighbours(rows, [&](int64_t number) -> int64_t {
    const size_t segment = std::ranges::lower_bound(last_numbers, number) - last_numbers.begin();
    if (segment < last_numbers.size()) {
      const LiveSegment& part = snapshot.segments[segment];
      const int64_t row = RowsBelow(*part.labels, number);
      if (part.labels->NumberAt(row) == number && part.live.Contains(row)) {
        return first_positions[segment] + row;
      }
    }
    all_known = false;
    return -1;
  });
  return all_known;
}

absl::StatusOr<ValuePtr> IndicesOf(CommandQueue& queue, const Snapshot& snapshot,
                                   ValuePtr positions) {
  if (PositionsAreIndices(snapshot)) return positions;
  ASSIGN_OR_RETURN(Tensor indices, ReadToHost(queue, *positions));
  PositionsToIndices(snapshot, indices);
  return Value::OnHost(std::move(indices));
}

}  // namespace clserve::knn
