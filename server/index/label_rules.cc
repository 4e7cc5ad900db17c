#include "server/index/label_rules.h"

#include "absl/strings/match.h"
#include "common/exact_number.h"
#include "common/status_macros.h"
#include "server/base/id_issuer.h"

namespace clserve {
namespace {

bool HasAnyValue(const Series& series) {
  return series.rows > 0 && (series.present.size() == 0 ||
                             series.present.view().find_first_not_of('\0') != std::string::npos);
}

absl::Status CheckStringSizes(const Series& series, int64_t first_row, absl::string_view field,
                              size_t limit) {
  if (series.string_count() == 0 || series.values.size() <= limit) return absl::OkStatus();
  const auto is_too_long = [&](absl::string_view text) { return text.size() > limit; };
  for (int64_t row = 0; row < series.rows; ++row) {
    if (AnyStringOf(series, row, is_too_long)) {
      return Invalid(field, " has a string of more than ", FormatBytes(limit), " in row ",
                     first_row + row, "; that is the limit");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Series> AsFloat64(const Series& integers, absl::string_view name) {
  std::vector<double> reals(integers.rows);
  for (int64_t row = 0; row < integers.rows; ++row) {
    const int64_t value = integers.Int64At(row);
    reals[row] = static_cast<double>(value);
    if (ExactNumber{reals[row]} != static_cast<ExactNumber>(value)) {
      return Invalid("the attribute ", QuoteForMessage(name), " is float64, which cannot hold ",
                     value, " exactly");
    }
  }
  return Series{SeriesType::kFloat64, integers.rows, integers.present,
                Bytes::Own(std::move(reals))};
}

}  // namespace

absl::Status CheckLabelSizes(RowLabels& labels) {
  if (labels.ids) {
    RETURN_IF_ERROR(CheckStringSizes(*labels.ids, labels.first_number, "string_ids", kMaxIdBytes));
  }
  for (const auto& [name, series] : labels.attributes) {
    if (name.empty() || name.size() > kMaxAttributeNameBytes || absl::StartsWith(name, "$")) {
      return Invalid("an attribute is named ", QuoteForMessage(name), "; a name has 1 to ",
                     kMaxAttributeNameBytes, " bytes and does not start with $");
    }
    RETURN_IF_ERROR(CheckStringSizes(series, labels.first_number,
                                     "the attribute " + QuoteForMessage(name), kMaxStringBytes));
  }
  std::erase_if(labels.attributes, [](const auto& named) { return !HasAnyValue(named.second); });
  return absl::OkStatus();
}

absl::StatusOr<bool> ConformAttributes(Attributes& attributes, AttributeTypes& types) {
  bool converted = false;
  for (auto& [name, series] : attributes) {
    const SeriesType type = types.try_emplace(name, series.type).first->second;
    if (types.size() > kMaxAttributes) {
      return Invalid("the attribute ", QuoteForMessage(name), " is one more than the ",
                     kMaxAttributes, " that an index may have");
    }
    if (type == series.type) continue;
    if (type != SeriesType::kFloat64 || series.type != SeriesType::kInt64) {
      return Invalid("the attribute ", QuoteForMessage(name), " has the type ", NameOf(type),
                     ", and these values have the type ", NameOf(series.type),
                     "; a name keeps its first type, so convert the values or use another name");
    }
    ASSIGN_OR_RETURN(series, AsFloat64(series, name));
    converted = true;
  }
  return converted;
}

absl::Status CheckKindOfIds(std::optional<SeriesType> ids, const IndexInfo& index,
                            int64_t rows_ever) {
  if (!ids) {
    if (!index.has_ids) return absl::OkStatus();
    return Invalid("the index has ids, so new rows need them too");
  }
  // An index that was created with ids keeps their kind from its first row on. One without ids may
  // take either kind whenever it is empty.
  const bool kind_is_open = index.has_ids ? rows_ever == 0 : index.points.shape[0] == 0;
  if (kind_is_open || index.has_string_ids == (ids == SeriesType::kString)) return absl::OkStatus();
  return Invalid(index.has_string_ids ? "the index has string ids, and these ids are integers"
                 : index.has_ids      ? "the index has integer ids, and these ids are strings"
                                 : "the index has its rows' numbers as ids, and these are strings");
}

}  // namespace clserve
