// Which characters separate a table's cells and mark its decimals.
#pragma once

#include <span>

#include "client/cli/formats/table/layout.h"

namespace clserve::cli {

using Lines = std::span<const Record>;

// The first lines that are neither comments nor blank: up to 200 or 256 KiB, but a few of any size.
std::vector<Record> Sample(absl::string_view text, Dialect dialect);

// Titles stand at the top, so the lower half of a sample shows best what the data is like.
inline Lines LowerHalf(Lines lines) { return lines.subspan(lines.size() / 2); }

// The delimiter is the one that leaves the most text in cells that are numbers.
Dialect FindDialect(absl::string_view text, const TableOptions& options);

}  // namespace clserve::cli
