#include "client/cli/formats/table/label_column.h"

#include <nlohmann/json.hpp>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// A cell without its quotes and spaces, as numbers are read.
absl::string_view Bare(absl::string_view written) {
  if (absl::StartsWith(written, "\"")) written = written.substr(1, written.size() - 2);
  return Trimmed(written);
}

bool IsTrue(absl::string_view cell) { return absl::EqualsIgnoreCase(cell, "true"); }
bool IsFalse(absl::string_view cell) { return absl::EqualsIgnoreCase(cell, "false"); }

// Includes lists as Python prints them, which are then refused and not stored as text.
bool LooksLikeList(absl::string_view cell) {
  return cell == "[]" || absl::StartsWith(cell, "[\"") || absl::StartsWith(cell, "['");
}

// Such as the postcode 02134. "00" is how a table says that its first line is data.
bool HasLeadingZeros(absl::string_view cell) {
  return cell.size() > 1 && cell[0] == '0' && absl::c_all_of(cell, absl::ascii_isdigit) &&
         cell.find_first_not_of('0') != cell.npos;
}

// Each of these adds a cell's value to `series`, or says what is wrong with the cell.

absl::Status AddNumber(absl::string_view cell, char decimal_mark, SeriesBuilder& series) {
  std::string plain;
  if (!MakePlain(cell, decimal_mark, plain)) plain.clear();
  NumberFault fault = NumberFault::kNone;
  if (series.type() == SeriesType::kInt64) {
    int64_t integer = 0;
    fault = ParsePlain(plain, integer);
    series.AddInt64(integer);
  } else {
    double real = 0;
    fault = ParsePlain(plain, real);
    if (fault == NumberFault::kNone && IsRoundedInteger(plain, real)) {
      return Invalid("does not fit float64 exactly");
    }
    series.AddFloat64(real);
  }
  if (fault == NumberFault::kOutOfRange) return Invalid("does not fit ", NameOf(series.type()));
  if (fault == NumberFault::kNotWhole) return Invalid("is not a whole number for int64");
  return fault == NumberFault::kNone ? absl::OkStatus() : Invalid("is not a number");
}

absl::Status AddBool(absl::string_view cell, SeriesBuilder& series) {
  const bool value = IsTrue(cell) || cell == "1";
  if (!value && !IsFalse(cell) && cell != "0") return Invalid("is neither true nor false");
  series.AddBool(value);
  return absl::OkStatus();
}

absl::Status AddString(absl::string_view text, SeriesBuilder& series) {
  if (!IsUtf8(text)) return Invalid("is not UTF-8; save the file in that encoding");
  series.AddString(text);
  return absl::OkStatus();
}

absl::Status AddList(const std::string& text, SeriesBuilder& series) {
  const auto list = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_string)) {
    return Invalid(R"(is not a list of strings in JSON, such as ["a","b"])");
  }
  series.Add(list.get<std::vector<std::string>>());
  return absl::OkStatus();
}

absl::Status AddCell(const LabelColumn& column, absl::string_view written, char decimal_mark,
                     SeriesBuilder& series) {
  const absl::string_view bare = Bare(written);
  // "NA" may be Namibia, so a string is missing only if its cell is blank, with no quotes.
  if (column.type == SeriesType::kString ? written.empty() : IsMissing(bare)) {
    series.AddMissing();
    return column.is_ids ? Invalid("is missing, and each row needs an id") : absl::OkStatus();
  }
  if (column.type == SeriesType::kString) {
    return written[0] == '"' ? AddString(TextOfCell(written), series)
                             : AddString(WithoutFormulaGuard(written), series);
  }
  if (column.type == SeriesType::kStringList) return AddList(TextOfCell(written), series);
  if (column.type == SeriesType::kBool) return AddBool(bare, series);
  if (column.type_is_inferred && HasLeadingZeros(bare)) {
    return Invalid("would lose its zeros as a number");
  }
  return AddNumber(bare, decimal_mark, series);
}

}  // namespace

void LabelColumn::InferType() {
  if (type) return;
  size_t values = 0;
  size_t numbers = 0;
  size_t integers = 0;
  size_t booleans = 0;
  size_t lists = 0;
  for (const absl::string_view written : cells) {
    const absl::string_view cell = Bare(written);
    if (IsMissing(cell)) continue;
    ++values;
    if (IsNumber(cell)) {
      ++numbers;
      integers += absl::c_all_of(
          cell, [](char c) { return absl::ascii_isdigit(c) || c == '+' || c == '-'; });
      continue;
    }
    booleans += IsTrue(cell) || IsFalse(cell);
    lists += LooksLikeList(cell);
  }
  type_is_inferred = true;
  // A few words among many numbers are more likely faults than proof of text, so they are refused.
  if (2 * numbers > values || (is_ids && values == 0)) {
    type = is_ids || integers == numbers ? SeriesType::kInt64 : SeriesType::kFloat64;
  } else if (is_ids || (booleans < values && lists < values)) {
    type = SeriesType::kString;
  } else if (values > 0) {
    type = booleans > 0 ? SeriesType::kBool : SeriesType::kStringList;
  }
}

absl::StatusOr<Series> LabelColumn::Read(const TableLayout& layout) const {
  SeriesBuilder series(type.value());
  for (const absl::string_view written : cells) {
    const absl::Status fault = AddCell(*this, written, layout.decimal_mark, series);
    if (fault.ok()) continue;
    const std::string name = layout.names.empty() ? "" : layout.names[number];
    const std::string shown =
        IsUtf8(written) ? std::string(Bare(written)) : absl::CHexEscape(Bare(written));
    std::string message =
        absl::StrCat(layout.LineOf(written), ", column ", number + 1, name.empty() ? "" : " ",
                     name.empty() ? "" : Quoted(name), ": ", Quoted(shown), " ", fault.message());
    if (type_is_inferred && type != SeriesType::kString) {
      absl::StrAppend(&message, "; correct it, or give the column's type, as in ",
                      is_ids ? "--ids-column " : "--attributes ",
                      name.empty() ? absl::StrCat(number + 1) : Printable(name), ":string");
    }
    return Invalid(message);
  }
  return std::move(series).Build();
}

}  // namespace clserve::cli
