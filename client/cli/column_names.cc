#include "client/cli/column_names.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/program/text.h"

namespace clserve::cli {

std::vector<std::string> ColumnNames(const Array& array) {
  std::vector<std::string> names;
  if (!array.is_table) return names;
  std::map<std::string, int> uses;
  for (std::string name : array.labels) {
    if (name.empty()) name = absl::StrCat("Unnamed: ", names.size());
    if (!absl::c_all_of(name, absl::ascii_isascii) && !ToUtf8(name, "UTF-8").ok()) {
      name = absl::CHexEscape(name);
    }
    while (const int earlier = uses[name]++) absl::StrAppend(&name, ".", earlier);
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace clserve::cli
