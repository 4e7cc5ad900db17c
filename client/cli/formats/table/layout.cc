#include "client/cli/formats/table/layout.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/astropy_header.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/header.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Whether a line of words above `row` is probably a mistyped row, and not a header or units. That
// is so if each of its cells above a number starts like one, as "1.5kg" does. Below a header, a
// blank cell or a phrase such as "about 3" counts too.
bool IsFaultyRow(const Record& line, const Record& row, bool is_below_header) {
  if (absl::c_none_of(row.cells, [](auto cell) { return IsNumber(cell); })) return false;
  return absl::c_equal(line.cells, row.cells, [&](absl::string_view cell, absl::string_view below) {
    const size_t start = cell.find_first_not_of("+-.");
    const absl::string_view last_word = cell.substr(cell.rfind(' ') + 1);
    return !IsNumber(below) || (start != cell.npos && absl::ascii_isdigit(cell[start])) ||
           (is_below_header && (cell.empty() || IsNumber(last_word)));
  });
}

// Whether a cell may stand in for a number, as "-" and "<LOD" do.
bool IsPlaceholder(absl::string_view cell) {
  return absl::c_all_of(cell, absl::ascii_ispunct) || (cell.front() == '<' && cell.back() != '>');
}

// Whether a cell is blank, a unit such as "(m)" or "[s]", or part of a header's underline.
bool IsUnitOrUnderline(absl::string_view cell, char delimiter) {
  if (cell.empty()) return true;
  if (cell.find_first_not_of("-=") == cell.npos) {
    return cell.size() > 2 && (delimiter == ' ' || delimiter == '|');
  }
  return (cell.front() == '(' && cell.back() == ')') || (cell.front() == '[' && cell.back() == ']');
}

// Spreadsheets write rows such as ",," below the data.
absl::string_view WithoutBlankRowsAtEnd(absl::string_view body, char delimiter) {
  const size_t last = body.find_last_not_of(std::string(" \t\r\n\"") + delimiter);
  absl::string_view rest = body.substr(last + 1);
  if (last != body.npos) TakeLine(rest);
  return body.substr(0, body.size() - rest.size());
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
    RETURN_IF_ERROR(header_ != nullptr ? CheckHeader() : FindNamesInComments());
    if (!options_.header && rows_.size() > 1) RETURN_IF_ERROR(CheckFirstRowIsData());
    if (header_ != nullptr) FindUnits();
    FindBody();
    if (options_.missing.empty()) {
      layout_.body = WithoutBlankRowsAtEnd(layout_.body, layout_.dialect.delimiter);
    }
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
    // pandas writes ",0,1" above an array's rows.
    if (options_.header.value_or(NamesRowLabels(lines_[0].cells[0]) && lines_[0].cells.size() > 1 &&
                                 lines_[0].cells[1] == "0")) {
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

  // Rows such as "1,5" are read as two numbers. They are refused as ambiguous if there is a sign of
  // a decimal comma: a header of one cell, a name that ends in .tsv, or a row such as "1,05".
  // With neither a sign nor a header, they get a note.
  absl::Status CheckCommasAreDelimiters() {
    if (layout_.dialect.delimiter != ',' || options_.delimiter || options_.decimal_mark) return {};
    bool may_be_one = options_.named_tsv || (!above_.empty() && above_.back().cells.size() == 1);
    for (const Record& row : rows_) {
      if (!IsNumber(row.text, ',')) return {};
      may_be_one |= above_.empty() && row.cells.back().size() > 1 && row.cells.back()[0] == '0';
    }
    if (rows_.empty()) return {};
    if (!may_be_one) {
      if (above_.empty() && rows_.back().cells.size() == 2) {
        layout_.notes.push_back(absl::StrCat("read ", Place(rows_.back()),
                                             " as two numbers; pass --decimal , for one"));
      }
      return {};
    }
    return Invalid(Place(rows_.back()),
                   " may be one number or two; pass --decimal , for one or --delimiter , for two");
  }

  // How many of the names that were asked for are among `cells`.
  size_t CountWanted(const auto& cells) const {
    return absl::c_count_if(
        options_.columns.empty() ? options_.expected_columns : options_.columns, [&](auto& name) {
          return absl::c_any_of(cells,
                                [&](auto& cell) { return absl::EqualsIgnoreCase(cell, name); });
        });
  }

  // How much a line looks like the header: 0 unless it is as wide as the rows. It scores for each
  // name that was asked for, and for having no cell twice, since lines of units often repeat one.
  size_t HeaderScore(const Record& line) const {
    const size_t widest = rows_.empty() ? layout_.width : rows_[0].cells.size();
    if (line.FilledWidth() < layout_.width || line.FilledWidth() > widest) return 0;
    return (RepeatsNoCell(line) ? 2 : 1) + 2 * CountWanted(line.cells);
  }

  absl::Status FindHeader() {
    std::vector<size_t> scores;
    for (const Record& line : above_) scores.push_back(HeaderScore(line));
    if (const auto best = absl::c_max_element(scores);
        header_ == nullptr && !scores.empty() && *best > 0) {
      header_ = &above_[best - scores.begin()];
    }
    if (header_ == nullptr && !above_.empty()) RETURN_IF_ERROR(ClassifyUnevenLine(above_.back()));
    if (header_ == nullptr) return {};
    if (header_->cells.size() + 1 == layout_.width) layout_.names.emplace_back();
    for (size_t i = 0; i < header_->FilledWidth(); ++i) {
      layout_.names.push_back(NameInHeader(header_->cells[i]));
    }
    layout_.width = layout_.names.size();
    layout_.width_line = header_->text;
    return {};
  }

  // Units stand in the line below the header, or in the comments at the top of an ECSV file.
  void FindUnits() {
    if (header_ != &above_.back()) {
      for (const absl::string_view unit : header_[1].cells) layout_.units.emplace_back(unit);
      layout_.units.resize(layout_.width);
    } else if (absl::StartsWith(layout_.text, "# %ECSV")) {
      auto units =
          UnitsInAstropyHeader(layout_.text.substr(0, header_->text.data() - layout_.text.data()));
      for (const std::string& name : layout_.names) layout_.units.push_back(units[name]);
    }
  }

  // Neither the header nor a line of words below it may be a row that lacks its numbers.
  absl::Status CheckHeader() const {
    if (!options_.header && absl::c_all_of(header_->cells, IsPlaceholder)) {
      return MayBeHeaderOrRow(*header_);
    }
    const auto is_no_value = [&](auto cell) {
      return IsUnitOrUnderline(cell, layout_.dialect.delimiter);
    };
    for (const Record& line : above_.subspan(header_ - above_.data() + 1)) {
      if (options_.has_units || absl::c_all_of(line.cells, is_no_value)) continue;
      return Invalid(Place(line), " may be a faulty row, units or the header; correct it, pass ",
                     "--units to leave it out, or pass --skip for the lines above it");
    }
    return {};
  }

  // A line that is not as wide as the rows below it is a title, or the header of ragged rows, which
  // are then refused. Or it is R's header, which has no name for the quoted label of each row.
  absl::Status ClassifyUnevenLine(const Record& line) {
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

  // A comment names the columns if its form or a flag says so, or if it has a name that is wanted.
  absl::Status FindNamesInComments() {
    if (options_.comment_header == false) return {};
    const absl::string_view top =
        layout_.body.substr(0, rows_[0].text.data() - layout_.body.data());
    const auto comments = FindNamingComments(top, layout_.dialect, layout_.width);
    const auto score = [&](const NamingComment& comment) {
      return 2 * CountWanted(comment.names) + (comment.is_header ? 1 : 0);
    };
    const auto best = std::ranges::max_element(comments, {}, score);
    if (best != comments.end() && (score(*best) > 0 || options_.comment_header)) {
      layout_.names = best->names;
      layout_.width_line = best->text;
      return {};
    }
    if (options_.columns.empty() && MentionsOutOfOrder(top, options_.expected_columns)) {
      return Invalid("the text above the rows has the columns' names in another order; give the ",
                     "columns' numbers with --query-columns, or pass --no-comment-header to go by ",
                     "position");
    }
    if (best != comments.end() && options_.stores_names && layout_.width > 1) {
      return Invalid(Place({.text = best->text}), " may be a header or a remark; pass ",
                     "--comment-header or --no-comment-header to say which");
    }
    for (const NamingComment& comment : comments) layout_.possible_names.push_back(comment.names);
    return {};
  }

  // In a table of one column, an empty line is a row with a blank cell. Above the first number that
  // holds only below a header, or at the very top if blank cells are given a value.
  void FindBody() {
    absl::string_view& body = layout_.body;
    if (!above_.empty()) {
      body.remove_prefix(above_.back().text.end() - body.begin());
      TakeLine(body);
    }
    if (layout_.width > 1) return;
    bool starts_here = header_ != nullptr || (above_.empty() && !options_.missing.empty());
    absl::string_view rest = body;
    Record line;
    while (TakeRecord(rest, layout_.dialect, line) && line.is_comment) starts_here = false;
    if (!starts_here && !rows_.empty()) body.remove_prefix(line.text.begin() - body.begin());
    layout_.dialect.empty_lines_are_records = true;
  }

  absl::Status MayBeHeaderOrRow(const Record& line) const {
    return Invalid(Place(line), " may be a header or a row; pass --header or --no-header to ",
                   "say which, with --skip for any lines above it");
  }

  absl::Status CheckFirstRowIsData() const {
    const auto fits = [](auto cell, auto below) {
      return IsMissing(cell) || IsNumber(cell) || !IsNumber(below);
    };
    const bool has_word = rows_[0].cells.size() == rows_[1].cells.size() &&
                          !absl::c_equal(rows_[0].cells, rows_[1].cells, fits);
    if (has_word && (layout_.names.empty() || layout_.width == 1))
      return MayBeHeaderOrRow(rows_[0]);
    const bool may_have_names = !layout_.names.empty() || !layout_.possible_names.empty();
    if (may_have_names || options_.row_count_is_checked || !MayBeNumberedHeader(rows_)) return {};
    return MayBeHeaderOrRow(rows_[0]);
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

std::string NameInHeader(absl::string_view cell) {
  return absl::StrReplaceAll(WithoutFormulaGuard(cell), {{R"("")", "\""}});
}

absl::StatusOr<TableLayout> FindTableLayout(absl::string_view text, const TableOptions& options) {
  return LayoutFinder(text, options).Find();
}

}  // namespace clserve::cli
