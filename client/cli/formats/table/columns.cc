// Which columns of a table are read, and in what order.
#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/formats/table/layout.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// For each wanted name, the columns that have exactly it, or else it in another letter case.
std::vector<std::vector<size_t>> FindNamed(const std::vector<std::string>& wanted,
                                           const TableLayout& layout) {
  std::map<std::string, std::vector<size_t>> exact;
  std::map<std::string, std::vector<size_t>> lowered;
  for (size_t i = 0; i < layout.names.size() && !wanted.empty(); ++i) {
    exact[layout.names[i]].push_back(i);
    lowered[absl::AsciiStrToLower(layout.names[i])].push_back(i);
  }
  std::vector<std::vector<size_t>> found;
  for (std::string name : wanted) {
    absl::StripAsciiWhitespace(&name);
    found.push_back(exact.contains(name) ? exact[name] : lowered[absl::AsciiStrToLower(name)]);
  }
  return found;
}

// Adds the columns of a number or a range.
absl::Status AddNumbered(const std::string& wanted, const TableLayout& layout,
                         absl::string_view flag, std::vector<size_t>& columns) {
  const std::vector<absl::string_view> ends = absl::StrSplit(wanted, absl::MaxSplits('-', 1));
  size_t first = 0;
  size_t last = layout.width;
  if (!absl::SimpleAtoi(ends.front(), &first) ||
      (!ends.back().empty() && !absl::SimpleAtoi(ends.back(), &last)) || first < 1 ||
      first > last || last > layout.width) {
    const auto shown = std::span(layout.names).first(std::min<size_t>(layout.names.size(), 20));
    return Invalid("there is no column ", Quoted(wanted), "; ", flag, " takes 1 to ", layout.width,
                   shown.empty() ? ", as the table has no header" : " or a name: ",
                   Printable(absl::StrJoin(shown, ", ")));
  }
  for (size_t number = first; number <= last; ++number) columns.push_back(number - 1);
  return absl::OkStatus();
}

// Takes the expected columns if each name has one of its own, and no others were asked for.
void TakeExpected(const TableOptions& options, TableLayout& layout) {
  const std::vector<std::string>& expected = options.expected_columns;
  std::vector<size_t> columns;
  for (const std::vector<size_t>& named : FindNamed(expected, layout)) {
    if (named.size() == 1) columns.push_back(named[0]);
  }
  if (std::set(columns.begin(), columns.end()).size() < expected.size()) return;
  if (!layout.columns.empty() && !std::ranges::is_permutation(layout.columns, columns)) return;
  for (size_t i = 0; i < columns.size(); ++i) layout.names[columns[i]] = expected[i];
  if (layout.columns.empty() && !columns.empty() && columns.size() < layout.width &&
      options.label_columns.empty()) {
    layout.notes.push_back("read only the columns " + Quoted(absl::StrJoin(expected, ", ")));
  }
  layout.columns = columns;
}

}  // namespace

bool NamesRowLabels(absl::string_view name) {
  return name.empty() || absl::StartsWith(name, "Unnamed: 0");
}

absl::StatusOr<std::vector<size_t>> FindColumns(const std::vector<std::string>& wanted,
                                                const TableLayout& layout, absl::string_view flag) {
  std::vector<size_t> columns;
  const auto named = FindNamed(wanted, layout);
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i].size() > 1) {
      return Invalid("several columns are named ", Quoted(wanted[i]), "; give a number");
    }
    if (named[i].empty()) RETURN_IF_ERROR(AddNumbered(wanted[i], layout, flag, columns));
    if (!named[i].empty()) columns.push_back(named[i][0]);
  }
  return columns;
}

absl::Status ChooseColumns(const TableOptions& options, TableLayout& layout) {
  ASSIGN_OR_RETURN(layout.columns, FindColumns(options.columns, layout, "--columns"));
  TakeExpected(options, layout);
  if (!layout.columns.empty()) return {};
  size_t labels = 0;
  while (labels + 1 < layout.names.size() && NamesRowLabels(layout.names[labels])) ++labels;
  if (labels > 0) {
    layout.notes.push_back(absl::StrCat("left out ", Counted(labels, "unnamed column"),
                                        " of row labels; --columns 1- reads all columns"));
  }
  ASSIGN_OR_RETURN(const std::vector<size_t> taken,
                   FindColumns(options.label_columns, layout, "--ids-column or --attributes"));
  const std::set<size_t> left_out(taken.begin(), taken.end());
  for (size_t i = labels; i < layout.width; ++i) {
    if (!left_out.contains(i)) layout.columns.push_back(i);
  }
  if (layout.columns.empty()) return Invalid("it has ids and attributes, but no coordinates");
  return {};
}

}  // namespace clserve::cli
