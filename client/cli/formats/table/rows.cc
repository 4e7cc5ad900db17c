// Which text of a file is a table's, and which of its lines are rows.
#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/layout.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

absl::Status RefuseLine(const Record& record, const TableLayout& layout, const auto&... reason) {
  return Invalid(layout.LineOf(record.text), ", ", Quoted(record.text), ", ", reason...);
}

bool Fits(const Record& record, const TableLayout& layout) {
  return record.cells.size() >= layout.width && record.FilledWidth() <= layout.width;
}

// A row may start with text such as "#ff0000", or with a spreadsheet's "#N/D" or "#####".
bool CommentMayBeRow(const Record& record, const TableLayout& layout, const TableOptions& options) {
  const absl::string_view first = record.cells[0];
  // Ids and attributes may be any text, such as "#1" or "C# in depth".
  const bool has_labels = !options.label_columns.empty();
  const bool may_start_row =
      layout.starts_with_text || (!IsNumber(first) && absl::c_none_of(first, absl::ascii_islower));
  const bool reads_as_remark =
      has_labels ? absl::StartsWith(record.text, "# ") : absl::StrContains(record.text, "# ");
  return Fits(record, layout) && may_start_row && !reads_as_remark &&
         absl::c_any_of(record.cells, [](auto cell) { return IsNumber(cell); });
}

}  // namespace

absl::StatusOr<absl::string_view> TableText(absl::string_view file, const TableOptions& options,
                                            std::string& converted) {
  // Excel's "Unicode Text" and PowerShell's redirection are UTF-16.
  if (absl::StartsWith(file, "\xff\xfe") || absl::StartsWith(file, "\xfe\xff")) {
    ASSIGN_OR_RETURN(converted, ToUtf8(file, "UTF-16"));
    file = converted;
  }
  absl::ConsumePrefix(&file, "\ufeff");
  // A string may hold any character, and a caller who gives the delimiter knows what the file is.
  if (!options.delimiter && absl::StrContains(file.substr(0, kKiB), '\0')) {
    return Invalid("it is not text, nor in another format that `clserve --help` lists");
  }
  return file;
}

absl::StatusOr<bool> IsRow(const Record& record, const TableLayout& layout,
                           const TableOptions& options) {
  if (record.is_comment) {
    if (options.comments || !CommentMayBeRow(record, layout, options)) return false;
    return RefuseLine(record, layout,
                      "may be a comment or a row; pass --comments or --no-comments to say which");
  }
  const bool is_blank = record.FilledWidth() == 0;
  if (is_blank && (!Fits(record, layout) || options.skip_blank_rows)) return false;
  if (is_blank && options.missing.empty()) {
    return RefuseLine(record, layout,
                      "may be a row of missing values or a gap; pass --missing NUMBER (such as ",
                      "nan) to keep it, or --skip-blank-rows");
  }
  RETURN_IF_ERROR(CheckCells(record, layout));
  return true;
}

absl::Status CheckCells(const Record& record, const TableLayout& layout) {
  if (record.is_broken) {
    return RefuseLine(record, layout, "has a quote that is misplaced or never closed");
  }
  if (Fits(record, layout)) return absl::OkStatus();
  const bool cut_off =
      record.text.end() == layout.text.end() && record.FilledWidth() < layout.width;
  return Invalid(layout.LineOf(record.text), " has ", Counted(record.cells.size(), "column"),
                 ", but ", layout.LineOf(layout.width_line), " has ", layout.width, ": ",
                 Quoted(record.text), cut_off ? "; the file may be truncated" : "");
}

}  // namespace clserve::cli
