#include "client/cli/formats/table/labels.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/label_column.h"
#include "client/cli/formats/table/pieces.h"
#include "client/program/text.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

using Texts = std::vector<absl::string_view>;

// A layout, and the text of each of its rows.
struct LaidOutRows {
  TableLayout layout;
  Texts rows = {};
};

// The text of each row in a piece of the layout's body.
absl::StatusOr<Texts> FindRowsInPiece(absl::string_view piece, const TableLayout& layout,
                                      const TableOptions& options) {
  Texts rows;
  for (Record record; TakeRecord(piece, layout.dialect, record);) {
    ASSIGN_OR_RETURN(const bool is_row, IsRow(record, layout, options));
    if (is_row) rows.push_back(record.text);
  }
  return rows;
}

// The rows that ParseTable would read.
absl::StatusOr<LaidOutRows> FindRowsOfNumbers(absl::string_view text, const TableOptions& options) {
  ASSIGN_OR_RETURN(const TableLayout layout, FindTableLayout(text, options));
  const auto read = [&](const Texts& pieces) -> absl::StatusOr<LaidOutRows> {
    std::vector<absl::StatusOr<Texts>> found(pieces.size());
    InParallel(pieces.size(),
               [&](size_t i) { found[i] = FindRowsInPiece(pieces[i], layout, options); });
    LaidOutRows table{layout};
    for (const absl::StatusOr<Texts>& rows : found) {
      RETURN_IF_ERROR(rows.status());
      table.rows.insert(table.rows.end(), rows->begin(), rows->end());
    }
    return table;
  };
  return ReadInPieces(layout.body, read);
}

// The one that gives the first line the most cells.
char DelimiterOfText(absl::string_view text, const TableOptions& options) {
  if (options.delimiter || options.named_tsv) return options.delimiter.value_or('\t');
  const auto count_cells = [&](char delimiter) {
    absl::string_view rest = text;
    Record line;
    TakeRecord(rest, {.delimiter = delimiter, .has_comments = false}, line);
    return line.cells.size();
  };
  return std::max({',', '\t', ';'},
                  [&](char a, char b) { return count_cells(a) < count_cells(b); });
}

// In a table of text, a header looks like any row. It is one if the flags need names, or if it has
// the cell "id" and taking it for a row would not give the expected number of rows.
bool StartsWithHeader(const Record& first, int64_t lines, const LabelOptions& wanted) {
  const auto is_name = [](const TypedColumns& given) {
    return given.columns.find_first_not_of("0123456789-") != std::string::npos;
  };
  // Attributes have no other source of names.
  if (!wanted.attributes.empty() || (wanted.ids && is_name(*wanted.ids))) return true;
  return lines != wanted.rows && absl::c_any_of(first.cells, [](absl::string_view cell) {
           return absl::EqualsIgnoreCase(cell, "id") || absl::EqualsIgnoreCase(cell, "ids");
         });
}

// A table that need have no number. It has no titles or units, and by default no comments.
absl::StatusOr<LaidOutRows> FindRowsOfText(absl::string_view text, const LabelOptions& wanted,
                                           const TableOptions& options) {
  LaidOutRows table{.layout = {.text = text, .body = text}};
  TableLayout& layout = table.layout;
  for (size_t i = 0; i < options.skip && !layout.body.empty(); ++i) TakeLine(layout.body);
  layout.dialect = {DelimiterOfText(layout.body, options), options.comments.value_or(false)};
  absl::string_view rest = layout.body;
  Record first;
  size_t filled_rows = 0;
  for (Record record; TakeRecord(rest, layout.dialect, record);) {
    if (record.is_comment) continue;
    if (table.rows.empty()) {
      first = record;
      layout.width = record.cells.size();
      layout.width_line = record.text;
      layout.dialect.empty_lines_are_records = layout.width == 1 && !wanted.attributes.empty();
    }
    RETURN_IF_ERROR(CheckCells(record, layout));
    table.rows.push_back(record.text);
    if (record.FilledWidth() > 0 || absl::StrContains(record.text, '"')) {
      filled_rows = table.rows.size();
    }
  }
  const bool has_header = filled_rows > 0 && options.header.value_or(StartsWithHeader(
                                                 first, static_cast<int64_t>(filled_rows), wanted));
  if (has_header) {
    for (const absl::string_view cell : first.cells) layout.names.push_back(NameInHeader(cell));
    table.rows.erase(table.rows.begin());
    --filled_rows;
  }
  // Blank rows at the end count only as far as there are points for them.
  table.rows.resize(std::clamp<size_t>(wanted.rows.value_or(0), filled_rows, table.rows.size()));
  return table;
}

absl::StatusOr<LaidOutRows> FindRows(absl::string_view text, const LabelOptions& wanted,
                                     TableOptions options) {
  if (wanted.has_points) {
    ASSIGN_OR_RETURN(LaidOutRows table, FindRowsOfNumbers(text, options));
    // FindDecimalMark must see the coordinates too, to agree with the mark that they were read by.
    RETURN_IF_ERROR(ChooseColumns(options, table.layout));
    return table;
  }
  options.row_count_is_checked = true;
  options.stores_names = false;
  options.missing.clear();
  options.expected_columns.clear();
  options.columns.clear();
  if (wanted.ids && !wanted.ids->columns.empty()) options.columns.push_back(wanted.ids->columns);
  // A table of numbers skips lines of words as titles, which would lose string ids. So it is read
  // that way only if the number of rows comes out right, or else the ids are known to be integers.
  absl::StatusOr<LaidOutRows> table = FindRowsOfNumbers(text, options);
  if (table.ok() && (wanted.rows ? std::ssize(table->rows) == wanted.rows
                                 : wanted.ids && wanted.ids->type == SeriesType::kInt64)) {
    return table;
  }
  return FindRowsOfText(text, wanted, options);
}

void ReadAsWritten(absl::string_view line, Dialect dialect, Record& record) {
  dialect.keeps_quotes = dialect.empty_lines_are_records = true;
  if (!TakeRecord(line, dialect, record)) record.cells = {line};
}

// Gives each column its cell of each row.
void FindCells(const LaidOutRows& table, std::vector<LabelColumn>& columns) {
  for (LabelColumn& column : columns) column.cells.resize(table.rows.size());
  ForEachRun(table.rows.size(), table.layout.body.size(), [&](size_t begin, size_t end) {
    Record record;
    for (size_t row = begin; row < end; ++row) {
      ReadAsWritten(table.rows[row], table.layout.dialect, record);
      for (LabelColumn& column : columns) column.cells[row] = record.cells[column.number];
    }
  });
}

// The layout's names are stripped of spaces, even within quotes. An attribute's name keeps those.
absl::StatusOr<std::string> AttributeName(const TableLayout& layout, size_t column) {
  if (layout.names.empty() || layout.names[column].empty()) {
    return Invalid("column ", column + 1, " has no name in a header, which an attribute needs");
  }
  const std::string& name = layout.names[column];
  if (!IsUtf8(name)) return Invalid("its header is not UTF-8; save the file in that encoding");
  Record header;
  ReadAsWritten(layout.width_line, layout.dialect, header);
  std::string whole = column < header.cells.size() ? TextOfCell(header.cells[column]) : "";
  return absl::StripAsciiWhitespace(whole) == absl::StripAsciiWhitespace(name) ? whole : name;
}

absl::StatusOr<LabelColumn> ChooseIds(const TypedColumns& ids, const TableLayout& layout) {
  if (ids.type && ids.type != SeriesType::kInt64 && ids.type != SeriesType::kString) {
    return Invalid("ids are int64 or string, and not ", TypeWord(*ids.type));
  }
  std::vector<size_t> numbers(std::max<size_t>(layout.width, 1));
  if (!ids.columns.empty()) {
    ASSIGN_OR_RETURN(numbers, FindColumns({ids.columns}, layout, "--ids-column"));
  }
  if (numbers.size() == 1) return LabelColumn{numbers[0], /*is_ids=*/true, ids.type};
  return Invalid("it has ", Counted(numbers.size(), "column"),
                 "; ids are one column, which --ids-column picks from a table");
}

// The columns that are named as an index's attributes, and are not read as something else.
std::vector<TypedColumns> KnownAttributes(const AttributeTypes& types, const TableLayout& layout,
                                          std::optional<size_t> ids) {
  std::vector<TypedColumns> found;
  for (size_t i = 0; i < layout.names.size(); ++i) {
    const bool is_taken = i == ids || absl::c_linear_search(layout.columns, i);
    if (types.contains(layout.names[i]) && !is_taken) found.push_back({layout.names[i]});
  }
  return found;
}

}  // namespace

absl::StatusOr<std::vector<LabelColumn>> ChooseLabels(const LabelOptions& wanted,
                                                      const TableLayout& layout,
                                                      std::vector<std::string>& names) {
  std::vector<LabelColumn> columns;
  if (wanted.ids) {
    ASSIGN_OR_RETURN(columns.emplace_back(), ChooseIds(*wanted.ids, layout));
    names.emplace_back();
  }
  std::vector<TypedColumns> attributes = wanted.attributes;
  if (attributes.empty()) {
    attributes = KnownAttributes(wanted.known_types, layout,
                                 wanted.ids ? std::optional(columns[0].number) : std::nullopt);
  }
  for (const TypedColumns& given : attributes) {
    ASSIGN_OR_RETURN(const auto numbers, FindColumns({given.columns}, layout, "--attributes"));
    for (const size_t number : numbers) {
      ASSIGN_OR_RETURN(std::string name, AttributeName(layout, number));
      if (absl::c_linear_search(names, name)) {
        return Invalid("--attributes has two columns named ", Quoted(name));
      }
      LabelColumn& column = columns.emplace_back(LabelColumn{.number = number, .type = given.type});
      const auto known = wanted.known_types.find(name);
      if (!column.type && known != wanted.known_types.end()) column.type = known->second;
      names.push_back(std::move(name));
    }
  }
  return columns;
}

TypedColumns ParseTypedColumns(absl::string_view text) {
  const size_t colon = text.rfind(':');
  const auto type = colon == text.npos ? std::nullopt : TypeOfWord(text.substr(colon + 1));
  return {std::string(type ? text.substr(0, colon) : text), type};
}

absl::StatusOr<TableLabels> ParseLabels(absl::string_view file, const LabelOptions& wanted,
                                        const TableOptions& options) {
  std::string converted;
  ASSIGN_OR_RETURN(const absl::string_view text, TableText(file, options, converted));
  ASSIGN_OR_RETURN(LaidOutRows table, FindRows(text, wanted, options));
  TableLayout& layout = table.layout;
  std::vector<std::string> names;
  ASSIGN_OR_RETURN(std::vector<LabelColumn> columns, ChooseLabels(wanted, layout, names));
  FindCells(table, columns);
  const auto for_each_column = [&](const auto& work) {
    ForEachRun(columns.size(), layout.body.size(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) work(i);
    });
  };
  for_each_column([&](size_t i) { columns[i].InferType(); });
  for (const LabelColumn& column : columns) {
    if (column.is_numeric()) layout.columns.push_back(column.number);
  }
  RETURN_IF_ERROR(FindDecimalMark(options, layout));

  std::vector<absl::StatusOr<Series>> read(columns.size());
  for_each_column([&](size_t i) {
    if (columns[i].type) read[i] = columns[i].Read(layout);
  });
  TableLabels labels{.rows = std::ssize(table.rows)};
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!columns[i].type) continue;
    ASSIGN_OR_RETURN(Series series, std::move(read[i]));
    (columns[i].is_ids ? labels.ids.emplace() : labels.attributes[names[i]]) = std::move(series);
  }
  return labels;
}

}  // namespace clserve::cli
