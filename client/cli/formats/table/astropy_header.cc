#include "client/cli/formats/table/astropy_header.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace clserve::cli {
namespace {

std::string PlainValue(absl::string_view text) {
  constexpr absl::string_view kAround = " \r\n#,'\"";
  text.remove_prefix(std::min(text.find_first_not_of(kAround), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kAround) + 1));
}

}  // namespace

// In either style of YAML, astropy starts each column with its name, its unit and its datatype, in
// that order.
std::map<std::string, std::string> UnitsInAstropyHeader(absl::string_view header) {
  std::map<std::string, std::string> units;
  for (const absl::string_view column : absl::StrSplit(header, "name: ")) {
    const size_t end = column.find("datatype: ");
    const std::pair<absl::string_view, absl::string_view> name_and_unit =
        absl::StrSplit(column.substr(0, end), "unit: ");
    if (end == column.npos || name_and_unit.second.empty()) continue;
    units.emplace(PlainValue(name_and_unit.first), PlainValue(name_and_unit.second));
  }
  return units;
}

}  // namespace clserve::cli
