#include "client/cpp/row_labels.h"

#include <numeric>

#include "absl/strings/escaping.h"
#include "common/status_macros.h"

namespace clserve::client_internal {
namespace {

// The most bytes that a message takes for a series, apart from its name and its rows.
constexpr size_t kSeriesBytes = 48;
// The most that a row takes for its entry of `present`, and its number or its list's length.
constexpr size_t kRowBytes = 9;
// The most that a string takes for its tag and its length.
constexpr size_t kStringBytes = 5;

size_t SeriesBytes(const Series& series, int64_t first, int64_t count) {
  size_t bytes = kSeriesBytes + count * kRowBytes;
  int64_t end = first + count;
  if (series.type == SeriesType::kStringList && count > 0) {
    end = series.ListAt(end - 1).second;
    first = series.ListAt(first).first;
  } else if (series.type != SeriesType::kString) {
    return bytes;
  }
  if (first == end) return bytes;
  const absl::string_view last = series.StringAt(end - 1);
  return bytes + (end - first) * kStringBytes + (last.end() - series.StringAt(first).begin());
}

absl::Status CheckSeries(const Series& series, int64_t rows, absl::string_view field) {
  if (const absl::Status status = series.Validate(); !status.ok()) {
    return Invalid(field, " is malformed: ", status.message());
  }
  if (series.rows == rows) return absl::OkStatus();
  return Invalid(field, " has ", series.rows, " values; it must have ", rows, ", one for each row");
}

void AppendRows(const Series& batch, SeriesBuilder& whole) {
  for (int64_t row = 0; row < batch.rows; ++row) whole.AddRowOf(batch, row);
}

}  // namespace

absl::Status CheckIds(const Series& ids, absl::string_view field) {
  RETURN_IF_ERROR(CheckSeries(ids, ids.rows, field));
  if (ids.type != SeriesType::kInt64 && ids.type != SeriesType::kString) {
    return Invalid(field, " is of type ", NameOf(ids.type), "; ids are int64 or strings");
  }
  const size_t missing = ids.present.view().find('\0');
  if (missing == absl::string_view::npos) return absl::OkStatus();
  return Invalid(field, " has no value in row ", missing);
}

int64_t RowLabels::rows() const {
  if (string_ids) return string_ids->rows;
  return attributes.empty() ? 0 : attributes.begin()->second.rows;
}

absl::Status RowLabels::Check(int64_t rows, absl::string_view owner) const {
  if (string_ids) {
    const std::string field = absl::StrCat(owner, "string_ids");
    RETURN_IF_ERROR(CheckIds(*string_ids, field));
    RETURN_IF_ERROR(CheckSeries(*string_ids, rows, field));
    if (string_ids->type != SeriesType::kString) return Invalid(field, " has integers; use ids");
  }
  for (const auto& [name, series] : attributes) {
    RETURN_IF_ERROR(
        CheckSeries(series, rows, absl::StrCat(owner, "attributes['", absl::CEscape(name), "']")));
  }
  return absl::OkStatus();
}

size_t RowLabels::MessageBytes(int64_t first, int64_t count) const {
  size_t bytes = string_ids ? SeriesBytes(*string_ids, first, count) : 0;
  for (const auto& [name, series] : attributes) {
    bytes += name.size() + SeriesBytes(series, first, count);
  }
  return bytes;
}

int64_t RowLabels::RowsWithin(int64_t first, size_t limit) const {
  int64_t fitting = 1;
  for (int64_t too_many = rows() - first + 1; fitting + 1 < too_many;) {
    const int64_t count = std::midpoint(fitting, too_many);
    (MessageBytes(first, count) <= limit ? fitting : too_many) = count;
  }
  return fitting;
}

void JoinedLabels::Add(const std::optional<Series>& ids, const Attributes& attributes) {
  if (ids) AppendRows(*ids, ids_ ? *ids_ : ids_.emplace(ids->type));
  for (const auto& [name, series] : attributes) {
    AppendRows(series, attributes_.try_emplace(name, series.type).first->second);
  }
}

std::optional<Series> JoinedLabels::TakeIds() {
  if (!ids_) return std::nullopt;
  return std::move(*ids_).Build();
}

Attributes JoinedLabels::TakeAttributes() {
  Attributes attributes;
  for (auto& [name, series] : attributes_) attributes[name] = std::move(series).Build();
  return attributes;
}

}  // namespace clserve::client_internal
