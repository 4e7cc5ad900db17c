#include "client/cli/column_names.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/program/text.h"

namespace clserve::cli {
namespace {

std::vector<std::vector<std::string>> NameLists(const Array& array) {
  if (array.is_table && !array.names.empty()) return {array.names};
  return array.possible_names;
}

std::vector<std::string> Lowered(std::vector<std::string> names) {
  for (std::string& name : names) absl::AsciiStrToLower(&name);
  return names;
}

}  // namespace

std::vector<std::string> NamesMovedInComments(const Array& a, const Array& b) {
  if (!a.names.empty() && !b.names.empty()) return {};
  // Each of b's lists, under its sorted names.
  std::map<std::vector<std::string>, std::vector<std::string>> orders;
  for (const std::vector<std::string>& names : NameLists(b)) {
    std::vector<std::string> sorted = Lowered(names);
    absl::c_sort(sorted);
    orders.emplace(sorted, Lowered(names));
  }
  for (const std::vector<std::string>& names : NameLists(a)) {
    std::vector<std::string> sorted = Lowered(names);
    absl::c_sort(sorted);
    if (orders.contains(sorted) && orders[sorted] != Lowered(names)) return names;
  }
  return {};
}

std::vector<std::string> ColumnNames(const Array& array) {
  std::vector<std::string> names;
  if (!array.is_table) return names;
  std::map<std::string, int> uses;
  for (std::string name : array.names) {
    if (name.empty()) name = absl::StrCat("Unnamed: ", names.size());
    if (!IsUtf8(name)) {
      name = absl::CHexEscape(name);
    }
    while (const int earlier = uses[name]++) absl::StrAppend(&name, ".", earlier);
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace clserve::cli
