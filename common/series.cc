#include "common/series.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

// Whether `ends` has `count` entries that never fall, of which the last is `total`.
bool EndsAreSound(const Bytes& ends, int64_t count, int64_t total) {
  const Series numbers{.rows = count, .values = ends};
  if (ends.size() != count * sizeof(int64_t)) return false;
  int64_t previous = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (numbers.Int64At(i) < previous) return false;
    previous = numbers.Int64At(i);
  }
  return previous == total;
}

bool IsSound(const Series& series) {
  const auto rows = static_cast<size_t>(series.rows);
  const auto text_bytes = static_cast<int64_t>(series.values.size());
  // Every row takes at least a byte, so after this no product with `rows` overflows.
  if (rows > series.bytes()) return false;
  if (series.present.size() != 0 && series.present.size() != rows) return false;
  switch (series.type) {
    case SeriesType::kInt64:
    case SeriesType::kFloat64:
      return series.values.size() == rows * sizeof(int64_t);
    case SeriesType::kBool:
      return series.values.size() == rows;
    case SeriesType::kString:
      return EndsAreSound(series.string_ends, series.rows, text_bytes);
    case SeriesType::kStringList:
      return EndsAreSound(series.string_ends, series.string_count(), text_bytes) &&
             EndsAreSound(series.list_ends, series.rows, series.string_count());
  }
  return false;
}

}  // namespace

absl::string_view NameOf(SeriesType type) {
  constexpr std::array kNames = {"int64", "float64", "bool", "string", "list of strings"};
  return kNames[static_cast<int>(type) - 1];
}

Cell Series::At(int64_t row) const {
  if (!Has(row)) return {};
  switch (type) {
    case SeriesType::kInt64:
      return Int64At(row);
    case SeriesType::kFloat64:
      return Float64At(row);
    case SeriesType::kBool:
      return BoolAt(row);
    case SeriesType::kString:
      return std::string(StringAt(row));
    case SeriesType::kStringList:
      break;
  }
  std::vector<std::string> members;
  for (auto [member, end] = ListAt(row); member < end; ++member) {
    members.emplace_back(StringAt(member));
  }
  return members;
}

absl::Status Series::Validate() const {
  if (IsSound(*this)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the arrays of a series do not fit its ", rows, " rows"));
}

void SeriesBuilder::AddMissing() {
  if (type_ == SeriesType::kStringList) {
    EndList();
  } else if (type_ == SeriesType::kString) {
    AddString("");
  } else if (type_ == SeriesType::kBool) {
    AddBool(false);
  } else {
    AddInt64(0);
  }
  present_.resize(rows_, 1);
  present_.back() = 0;
}

void SeriesBuilder::Add(const Cell& cell) {
  std::visit(
      [this]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, std::monostate>) {
          AddMissing();
        } else if constexpr (std::is_same_v<T, std::string>) {
          AddString(value);
        } else if constexpr (std::is_arithmetic_v<T>) {
          AddBytesOf(value);
        } else {
          for (const std::string& member : value) AddMember(member);
          EndList();
        }
      },
      cell);
}

void SeriesBuilder::AddRowOf(const Series& series, int64_t row) {
  if (!series.Has(row)) {
    AddMissing();
  } else if (type_ == SeriesType::kStringList) {
    for (auto [member, end] = series.ListAt(row); member < end; ++member) {
      AddMember(series.StringAt(member));
    }
    EndList();
  } else if (type_ == SeriesType::kString) {
    AddString(series.StringAt(row));
  } else if (type_ == SeriesType::kBool) {
    AddBool(series.BoolAt(row));
  } else {
    // This copies the bits of a float64 too.
    AddInt64(series.Int64At(row));
  }
}

Series SeriesBuilder::Build() && {
  return {type_,
          rows_,
          Bytes::Own(std::move(present_)),
          Bytes::Own(std::move(values_)),
          Bytes::Own(std::move(string_ends_)),
          Bytes::Own(std::move(list_ends_))};
}

}  // namespace clserve
