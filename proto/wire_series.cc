#include "proto/wire_series.h"

#include <numeric>

#include "absl/strings/escaping.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

// How many rows the fields of `type` have, and how many entries those fields have in all.
std::pair<int64_t, int64_t> RowsAndEntries(const v1::Series& message, SeriesType type) {
  switch (type) {
    case SeriesType::kInt64:
      return {message.integers_size(), message.integers_size()};
    case SeriesType::kFloat64:
      return {message.reals_size(), message.reals_size()};
    case SeriesType::kBool:
      return {message.booleans_size(), message.booleans_size()};
    case SeriesType::kString:
      return {message.strings_size(), message.strings_size()};
    case SeriesType::kStringList:
      break;
  }
  return {message.list_lengths_size(),
          int64_t{message.list_lengths_size()} + message.strings_size()};
}

absl::Status CheckLengths(const v1::Series& message, SeriesType type, int64_t rows,
                          absl::string_view field) {
  const auto [given, entries] = RowsAndEntries(message, type);
  if (entries != int64_t{message.integers_size()} + message.reals_size() + message.booleans_size() +
                     message.strings_size() + message.list_lengths_size()) {
    return Invalid(field, " is of type ", NameOf(type), ", and has values of another type");
  }
  if (given != rows) return Invalid(field, " has ", given, " values; it must have ", rows);
  if (message.present_size() != 0 && message.present_size() != rows) {
    return Invalid(field, ".present has ", message.present_size(),
                   " entries; it must have none or ", rows);
  }
  const auto& lengths = message.list_lengths();
  const int64_t members = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  if (type == SeriesType::kStringList && members != message.strings_size()) {
    return Invalid(field, " has ", message.strings_size(), " strings, and its lists need ",
                   members);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SeriesType> DecodeSeriesType(int wire, absl::string_view field) {
  if (wire >= v1::SERIES_TYPE_INT64 && wire <= v1::SeriesType_MAX) {
    return static_cast<SeriesType>(wire);
  }
  return Invalid(field, " has type ", wire,
                 "; it must be one from SERIES_TYPE_INT64 (1) to SERIES_TYPE_STRING_LIST (5)");
}

absl::StatusOr<Series> DecodeSeries(const v1::Series& message, int64_t rows,
                                    absl::string_view field) {
  ASSIGN_OR_RETURN(const SeriesType type, DecodeSeriesType(message.type(), field));
  RETURN_IF_ERROR(CheckLengths(message, type, rows, field));
  SeriesBuilder builder(type);
  for (int row = 0, member = 0; row < rows; ++row) {
    const int members = type == SeriesType::kStringList ? message.list_lengths(row) : 0;
    if (message.present_size() != 0 && !message.present(row)) {
      builder.AddMissing();
    } else if (type == SeriesType::kInt64) {
      builder.AddInt64(message.integers(row));
    } else if (type == SeriesType::kFloat64) {
      builder.AddFloat64(message.reals(row));
    } else if (type == SeriesType::kBool) {
      builder.AddBool(message.booleans(row));
    } else if (type == SeriesType::kString) {
      builder.AddString(message.strings(row));
    } else {
      for (int i = 0; i < members; ++i) builder.AddMember(message.strings(member + i));
      builder.EndList();
    }
    member += members;
  }
  return std::move(builder).Build();
}

absl::StatusOr<Attributes> DecodeAttributes(const AttributeMessages& messages, int64_t rows) {
  constexpr size_t kShownNameBytes = 64;
  Attributes attributes;
  for (const auto& [name, message] : messages) {
    const std::string field =
        absl::StrCat("attributes['", absl::CEscape(name.substr(0, kShownNameBytes)), "']");
    ASSIGN_OR_RETURN(attributes[name], DecodeSeries(message, rows, field));
  }
  return attributes;
}

Series DecodeStrings(const google::protobuf::RepeatedPtrField<std::string>& strings) {
  SeriesBuilder builder(SeriesType::kString);
  for (const std::string& text : strings) builder.AddString(text);
  return std::move(builder).Build();
}

absl::StatusOr<Series> UnpackStrings(absl::string_view packed, absl::string_view field) {
  SeriesBuilder builder(SeriesType::kString);
  while (!packed.empty()) {
    uint32_t length = 0;
    std::memcpy(&length, packed.data(), std::min(sizeof(length), packed.size()));
    if (packed.size() < sizeof(length) + length) {
      return Invalid(field, " ends within its string number ", builder.rows());
    }
    builder.AddString(packed.substr(sizeof(length), length));
    packed.remove_prefix(sizeof(length) + length);
  }
  return std::move(builder).Build();
}

std::string PackStrings(const Series& strings) {
  std::string packed;
  for (int64_t row = 0; row < strings.rows; ++row) {
    const absl::string_view text = strings.StringAt(row);
    const auto length = static_cast<uint32_t>(text.size());
    packed.append(reinterpret_cast<const char*>(&length), sizeof(length));
    packed.append(text.data(), text.size());
  }
  return packed;
}

void EncodeSeries(const Series& series, int64_t first, int64_t count, v1::Series& message) {
  message.set_type(static_cast<v1::SeriesType>(series.type));
  const auto add_string = [&](int64_t number) {
    const absl::string_view text = series.StringAt(number);
    message.add_strings(text.data(), text.size());
  };
  for (int64_t row = first; row < first + count; ++row) {
    if (series.present.size() != 0) message.add_present(series.Has(row));
    if (series.type == SeriesType::kInt64) {
      message.add_integers(series.Int64At(row));
    } else if (series.type == SeriesType::kFloat64) {
      message.add_reals(series.Float64At(row));
    } else if (series.type == SeriesType::kBool) {
      message.add_booleans(series.BoolAt(row));
    } else if (series.type == SeriesType::kString) {
      add_string(row);
    } else {
      const auto [begin, end] = series.ListAt(row);
      message.add_list_lengths(static_cast<uint32_t>(end - begin));
      for (int64_t member = begin; member < end; ++member) add_string(member);
    }
  }
}

}  // namespace clserve
