// The YAML in which astropy describes a table's columns, in ECSV and HDF5 files.
#pragma once

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace clserve::cli {

// The unit of each column that has one, by the column's name. Lines may start with '#', and their
// ends may be missing.
std::map<std::string, std::string> UnitsInAstropyHeader(absl::string_view header);

}  // namespace clserve::cli
