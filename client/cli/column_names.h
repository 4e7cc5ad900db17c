#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// The names of a table's columns as the server takes them: in UTF-8, and all different. As in
// pandas, a blank name becomes "Unnamed: 2" and a second "x" becomes "x.1". None without a header.
std::vector<std::string> ColumnNames(const Array& array);

}  // namespace clserve::cli
