#include "client/cli/formats/table/layout.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/dialect.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

bool IsInteger(absl::string_view cell) {
  return !cell.empty() && absl::c_all_of(cell, absl::ascii_isdigit);
}

// Whether a line has no value, not even a mistyped or missing one such as "(3)" or "n/a".
bool IsWords(const Record& line) {
  return !line.is_broken && absl::c_none_of(line.cells, [](absl::string_view cell) {
    return IsNumber(cell) || (!cell.empty() && IsMissing(cell)) ||
           (absl::c_any_of(cell, absl::ascii_isdigit) && absl::ascii_isascii(cell[0]) &&
            absl::c_none_of(cell, absl::ascii_isalpha));
  });
}

bool RepeatsNoCell(const Record& line) {
  return std::set(line.cells.begin(), line.cells.end()).size() >= line.FilledWidth();
}

// Whether a line of words is likely a faulty row like `row`. Above each number it has one with a
// unit, such as "1.5kg", or else, if it is below a header, a blank or a phrase such as "about 3".
bool IsFaultyRow(const Record& line, const Record& row, bool is_below_header) {
  if (absl::c_none_of(row.cells, [](auto cell) { return IsNumber(cell); })) return false;
  return absl::c_equal(line.cells, row.cells, [&](absl::string_view cell, absl::string_view below) {
    const size_t start = cell.find_first_not_of("+-.");
    const absl::string_view last_word = cell.substr(cell.rfind(' ') + 1);
    return !IsNumber(below) || (start != cell.npos && absl::ascii_isdigit(cell[start])) ||
           (is_below_header && (cell.empty() || IsNumber(last_word)));
  });
}

// Whether the numbers of the first row may be names: 0, 1, 2 as pandas writes them, years above
// other numbers, or rising integers such as wavelengths above ten rows or more of only fractions.
bool MayBeNumberedHeader(Lines rows) {
  const auto is_year = [](auto cell) {
    return cell.size() == 4 && cell >= "1800" && cell <= "2200";
  };
  std::vector<int> names;
  bool are_years = true;
  for (const absl::string_view cell : rows[0].cells) {
    if (!IsNumber(cell)) continue;
    if (!IsInteger(cell) || !absl::SimpleAtoi(cell, &names.emplace_back())) return false;
    are_years &= is_year(cell);
  }
  if (rows.size() < 2 || names.empty() || (names.size() == 1 && names[0] != 0)) return false;
  const auto no_row_has = [&](auto kind) {
    return absl::c_none_of(rows.subspan(1),
                           [&](auto& row) { return absl::c_any_of(row.cells, kind); });
  };
  if (are_years) return absl::c_count_if(rows[1].cells, is_year) < std::ssize(names);
  if (absl::c_adjacent_find(names, std::greater_equal<>()) != names.end()) return false;
  return (names.size() > 1 && names.back() == std::ssize(names) - 1) ||
         (rows.size() > 10 && no_row_has(IsInteger));
}

class LayoutFinder {
 public:
  LayoutFinder(absl::string_view text, const TableOptions& options)
      : options_(options), layout_{.text = text, .body = text} {
    for (size_t i = 0; i < options.skip && !layout_.body.empty(); ++i) TakeLine(layout_.body);
    layout_.dialect = FindDialect(layout_.body, options);
    lines_ = Sample(layout_.body, layout_.dialect);
  }

  absl::StatusOr<TableLayout> Find() && {
    if (lines_.empty())
      return Invalid("the file is empty, or all comments; --no-comments reads those as rows");
    FindRows();
    if (rows_.empty() && !(options_.may_be_empty && above_.size() == 1)) {
      return Invalid(
          Place(lines_.back()), " has no row of numbers below it",
          absl::StrContains(layout_.body, '#') ? "; pass --no-comments if they start with #" : "");
    }
    RETURN_IF_ERROR(CheckCommasAreDelimiters());
    RETURN_IF_ERROR(FindHeader());
    if (!options_.header && rows_.size() > 1) RETURN_IF_ERROR(CheckFirstRowIsData());
    if (!above_.empty())
      layout_.body.remove_prefix(above_.back().text.end() - layout_.body.begin());
    if (const size_t skipped = above_.size() - (header_ != nullptr ? 1 : 0); skipped > 0) {
      layout_.notes.push_back(absl::StrCat("skipped ", Counted(skipped, "line"),
                                           " of titles or units, from ",
                                           Place(above_[header_ == above_.data() ? 1 : 0]), " on"));
    }
    return std::move(layout_);
  }

 private:
  std::string Place(const Record& line) const {
    return absl::StrCat(layout_.LineOf(line.text), ", ", Quoted(line.text), ",");
  }

  // Parts the sample into `above_` and `rows_`, at the first line that has a value.
  void FindRows() {
    size_t width = 0;
    for (const Record& line : LowerHalf(lines_)) {
      if (!IsWords(line)) width = std::max(width, line.FilledWidth());
    }
    // The flag may mean a header in a comment. pandas writes ",0,1" above an array's rows.
    const bool is_numbered = MayBeNumberedHeader(lines_);
    if (options_.header
            ? *options_.header && (is_numbered || IsWords(lines_[0]) || !CommentAbove(lines_[0]))
            : NamesRowLabels(lines_[0].cells[0]) && lines_[0].cells.size() > 1 &&
                  lines_[0].cells[1] == "0") {
      header_ = lines_.data();
    }
    const auto top = lines_.begin() + (header_ != nullptr ? 1 : 0);
    // Short lines such as "Rate,100" are details of the export if a whole header follows them.
    auto first = std::find_if(top, lines_.end(), [&](const Record& line) {
      return (line.FilledWidth() >= width && (width > 1 || IsWords(line))) ||
             absl::c_all_of(line.cells, [](auto cell) { return cell.empty() || IsNumber(cell); });
    });
    if (options_.header || first == lines_.end() || !IsWords(*first)) first = top;
    if (options_.header != false) first = std::find_if_not(first, lines_.end(), IsWords);

    const Record& row = first == lines_.end() ? lines_[0] : *first;
    while (first != top && first != lines_.end() &&
           IsFaultyRow(first[-1], row,
                       first - lines_.begin() > 1 && first[-2].FilledWidth() >= width)) {
      --first;
    }
    above_ = Lines(lines_.begin(), first);
    rows_ = Lines(first, lines_.end());
    layout_.width = std::clamp(width, row.FilledWidth(), row.cells.size());
    layout_.width_line = row.text;
    layout_.starts_with_text = !IsMissing(row.cells[0]) && !IsNumber(row.cells[0]);
  }

  // "1,5" is two numbers, unless something speaks for one: a name of one word, or "1,05".
  absl::Status CheckCommasAreDelimiters() const {
    if (layout_.dialect.delimiter != ',' || options_.delimiter || options_.decimal_mark) return {};
    bool may_be_one = options_.named_tsv || (!above_.empty() && above_.back().cells.size() == 1);
    for (const Record& row : rows_) {
      if (!IsNumber(row.text, ',')) return {};
      may_be_one |= above_.empty() && row.cells.back().size() > 1 && row.cells.back()[0] == '0';
    }
    if (!may_be_one || rows_.empty()) return {};
    return Invalid(Place(rows_.back()),
                   " may be one number or two; pass --decimal , for one or --delimiter , for two");
  }

  // 0 unless the line is as wide as the rows. It is then more like a header for each name that was
  // asked for, and if it repeats no cell, as lines of units and of groups do.
  size_t HeaderScore(const Record& line) const {
    const size_t widest = rows_.empty() ? layout_.width : rows_[0].cells.size();
    if (line.FilledWidth() < layout_.width || line.FilledWidth() > widest) return 0;
    size_t score = RepeatsNoCell(line) ? 2 : 1;
    for (auto& name : options_.columns.empty() ? options_.expected_columns : options_.columns) {
      score += 2 * absl::c_any_of(line.cells,
                                  [&](auto cell) { return absl::EqualsIgnoreCase(cell, name); });
    }
    return score;
  }

  absl::Status FindHeader() {
    std::vector<size_t> scores;
    for (const Record& line : above_) scores.push_back(HeaderScore(line));
    if (const auto best = absl::c_max_element(scores);
        header_ == nullptr && !scores.empty() && *best > 0) {
      header_ = &above_[best - scores.begin()];
      if (options_.names_matter && layout_.width > 1 && absl::c_count(scores, *best) > 1) {
        return Invalid(Place(*header_), " or a line below it may be the header; pass --header, ",
                       "with --skip for any lines above it");
      }
    }
    if (header_ == nullptr && !above_.empty()) RETURN_IF_ERROR(JudgeUnevenLine(above_.back()));
    const std::optional<Record> names = header_ != nullptr ? *header_ : CommentAbove(rows_[0]);
    if (!names) return {};
    if (names->cells.size() + 1 == layout_.width) layout_.names.emplace_back();
    for (size_t i = 0; i < names->FilledWidth(); ++i) {
      layout_.names.push_back(absl::StrReplaceAll(names->cells[i], {{R"("")", "\""}}));
    }
    layout_.width = layout_.names.size();
    layout_.width_line = names->text;
    return {};
  }

  // A line that is not as wide as the rows below it is a title, or the header of ragged rows, which
  // are then refused. Or it is R's header, which has no name for the quoted label of each row.
  absl::Status JudgeUnevenLine(const Record& line) {
    const Record& row = rows_[0];
    const bool is_spaced = layout_.dialect.delimiter == ' ';
    if (line.cells.size() + 1 != layout_.width) {
      if (line.FilledWidth() > 1 && !is_spaced) header_ = &line;
    } else if (line.text[0] == '"' && row.text[0] == '"' && row.text.back() != '"') {
      header_ = &line;
    } else if (is_spaced ? IsInteger(row.cells[0]) || layout_.starts_with_text
                         : line.FilledWidth() > 1) {
      return Invalid(Place(line), " has one name fewer than the rows have cells; pass --header if ",
                     "they start with a label, or --skip if it is a title");
    }
    return {};
  }

  // NumPy writes its header as a comment. This is the last one of words, if it fits the first
  // `row`.
  std::optional<Record> CommentAbove(const Record& row) const {
    absl::string_view top = layout_.body.substr(0, row.text.data() - layout_.body.data());
    std::optional<Record> last;
    for (Record line; TakeRecord(top, layout_.dialect, line);) {
      const bool has_letters = absl::c_any_of(line.text, absl::ascii_isalpha);
      if (line.is_comment && has_letters && IsWords(line) && RepeatsNoCell(line)) last = line;
    }
    return last && last->FilledWidth() == row.FilledWidth() ? last : std::nullopt;
  }

  absl::Status CheckFirstRowIsData() const {
    const auto fits = [](auto cell, auto below) {
      return IsMissing(cell) || IsNumber(cell) || !IsNumber(below);
    };
    const bool has_word = rows_[0].cells.size() == rows_[1].cells.size() &&
                          !absl::c_equal(rows_[0].cells, rows_[1].cells, fits);
    if (layout_.names.empty() ? !has_word && !MayBeNumberedHeader(rows_)
                              : !has_word || layout_.width > 1)
      return {};
    return Invalid(Place(rows_[0]), " may be a header or a row; pass --header or --no-header to ",
                   "say which, with --skip for any lines above it");
  }

  const TableOptions& options_;
  TableLayout layout_;
  std::vector<Record> lines_;
  // The titles, the header and the units; and then the data.
  Lines above_;
  Lines rows_;
  const Record* header_ = nullptr;
};

}  // namespace

std::string TableLayout::LineOf(absl::string_view part) const {
  return absl::StrCat("line ", CountLineEnds(text.substr(0, part.data() - text.data())) + 1);
}

std::string TableLayout::Describe(const Record& record, size_t column) const {
  return absl::StrCat(LineOf(record.text), ", column ", column + 1,
                      names.empty() ? "" : " " + Quoted(names[column]), ": ",
                      Quoted(record.cells[column]));
}

absl::StatusOr<TableLayout> FindTableLayout(absl::string_view text, const TableOptions& options) {
  return LayoutFinder(text, options).Find();
}

}  // namespace clserve::cli
