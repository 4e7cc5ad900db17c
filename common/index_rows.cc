#include "common/index_rows.h"

#include "common/rows.h"

namespace clserve {

Series RowsOf(const Series& series, int64_t first, int64_t count) {
  if (count == series.rows) return series;
  SeriesBuilder part(series.type);
  for (int64_t row = first; row < first + count; ++row) part.AddRowOf(series, row);
  return std::move(part).Build();
}

void RowBatch::SetIds(const Series& given) {
  if (given.type == SeriesType::kString) {
    string_ids = given;
  } else {
    ids = Tensor{{DataType::kInt64, {given.rows}}, given.values};
  }
}

Cell RowBatch::IdAt(int64_t row) const {
  if (string_ids) return string_ids->At(row);
  return ids ? Cell(ids->As<int64_t>()[row]) : Cell();
}

RowBatch RowBatch::WithLabelsOf(Tensor some_points, int64_t first) const {
  const int64_t count = some_points.spec.shape[0];
  RowBatch part{std::move(some_points)};
  if (ids) part.ids = RowsOf(*ids, first, count);
  if (string_ids) part.string_ids = RowsOf(*string_ids, first, count);
  for (const auto& [name, series] : attributes) {
    part.attributes.emplace(name, RowsOf(series, first, count));
  }
  return part;
}

}  // namespace clserve
