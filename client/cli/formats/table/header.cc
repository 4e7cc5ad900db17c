#include "client/cli/formats/table/header.h"

#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/numbers.h"

namespace clserve::cli {
namespace {

bool IsYear(absl::string_view cell) { return cell.size() == 4 && cell >= "1800" && cell <= "2200"; }

bool HasLeadingZero(absl::string_view cell) { return cell.size() > 1 && cell[0] == '0'; }

// Whether each cell is one more than the one before it, as in "1,2" above "3,4".
bool CountsUpFrom(Lines rows, int64_t next) {
  for (const Record& row : rows) {
    for (const absl::string_view cell : row.cells) {
      int64_t value = 0;
      if (!cell.empty() && (!absl::SimpleAtoi(cell, &value) || value != next++)) return false;
    }
  }
  return true;
}

}  // namespace

bool IsInteger(absl::string_view cell) {
  return !cell.empty() && absl::c_all_of(cell, absl::ascii_isdigit);
}

bool IsWords(const Record& line) {
  return !line.is_broken && absl::c_none_of(line.cells, [](absl::string_view cell) {
    if (cell.empty()) return false;
    const bool may_start_value = absl::ascii_isascii(cell[0]) || absl::StartsWith(cell, "€") ||
                                 absl::StartsWith(cell, "£") || absl::StartsWith(cell, "¥");
    return IsNumber(cell) || IsMissing(cell) ||
           (may_start_value && absl::c_any_of(cell, absl::ascii_isdigit) &&
            absl::c_none_of(cell, absl::ascii_isalpha));
  });
}

bool RepeatsNoCell(const Record& line) {
  return std::set(line.cells.begin(), line.cells.end()).size() >= line.FilledWidth();
}

bool MayBeNumberedHeader(Lines rows) {
  // With fewer numbers below it, a first row often differs from the rest by chance.
  constexpr size_t kEnoughNumbers = 6;
  if (rows.size() < 2) return false;
  const std::vector<absl::string_view>& cells = rows[0].cells;
  if (HasLeadingZero(cells[0]) && (cells.size() == 1 || !HasLeadingZero(cells[1]))) return false;
  std::vector<int> names;
  size_t integers_below = 0;
  size_t fractions_below = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!IsNumber(cells[i])) continue;
    if (!IsInteger(cells[i]) || !absl::SimpleAtoi(cells[i], &names.emplace_back())) return false;
    for (const Record& row : rows.subspan(1)) {
      if (i >= row.cells.size() || !IsNumber(row.cells[i])) continue;
      ++(IsInteger(absl::StripPrefix(row.cells[i], "-")) ? integers_below : fractions_below);
    }
  }
  const int count = std::ssize(names);
  if (count == 0 || CountsUpFrom(rows, names[0])) return false;
  const auto has_same_cells = [&](const Record& row) {
    return std::set(row.cells.begin(), row.cells.end()) == std::set(cells.begin(), cells.end());
  };
  // Such as rankings, of which each row is another order of the first.
  if (absl::c_all_of(rows.subspan(1), has_same_cells)) return false;
  if (count > 1 && absl::c_count_if(cells, IsYear) == count) {
    return absl::c_count_if(rows[1].cells, IsYear) < count;
  }
  if (std::ssize(std::set(names.begin(), names.end())) < count) return false;
  if (integers_below == 0 && fractions_below >= kEnoughNumbers) return true;
  // pandas writes all of a column's numbers as integers, or none.
  if (count == 1) {
    return cells.size() == 1 && names[0] == 0 && (integers_below == 0 || fractions_below == 0);
  }
  if (absl::c_is_sorted(names) && names.back() == count - 1) return true;
  // The columns of the frame were reordered, or one was dropped.
  return *absl::c_max_element(names) <= count && integers_below + fractions_below >= kEnoughNumbers;
}

std::vector<NamingComment> FindNamingComments(absl::string_view top, Dialect dialect,
                                              size_t width) {
  std::vector<NamingComment> found;
  for (Record line; TakeRecord(top, dialect, line);) {
    if (!line.is_comment || absl::c_none_of(line.text, absl::ascii_isalpha)) continue;
    std::vector<absl::string_view> words =
        absl::StrSplit(line.text.substr(line.text.find_first_not_of("# \t")),
                       absl::ByAnyChar(" \t,;|\""), absl::SkipEmpty());
    const bool is_delimited = dialect.delimiter != ' ' && line.FilledWidth() == width;
    bool is_header = is_delimited && width > 1 && absl::c_none_of(line.cells, [](auto cell) {
                       return absl::StrContains(cell, ' ');
                     });
    if (absl::EndsWith(words[0], ":")) {
      is_header = absl::EqualsIgnoreCase(words[0], "columns:");
      line.cells.assign(words.begin() + 1, words.end());
    } else if (!is_delimited) {
      line.cells = words;
    }
    if (line.FilledWidth() != width || !IsWords(line) || !RepeatsNoCell(line)) continue;
    found.push_back({line.text, {line.cells.begin(), line.cells.begin() + width}, is_header});
  }
  return found;
}

bool MentionsOutOfOrder(absl::string_view text, const std::vector<std::string>& names) {
  std::map<std::string, const char*> first_places;
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(" \t\r\n#,;:.|=/()[]\"'"), absl::SkipEmpty())) {
    first_places.emplace(absl::AsciiStrToLower(word), word.data());
  }
  std::vector<const char*> places;
  for (const std::string& name : names) {
    const auto place = first_places.find(absl::AsciiStrToLower(name));
    if (place == first_places.end()) return false;
    places.push_back(place->second);
  }
  return !absl::c_is_sorted(places);
}

}  // namespace clserve::cli
