// What every command that searches has: which rows it looks at, and its table of neighbours.
#pragma once

#include "client/cli/formats/table/labels.h"
#include "client/cli/reporter.h"
#include "client/program/disk.h"

namespace clserve::cli {

struct SelectionArguments {
  // Lacks the lists of ids, which are in these files.
  Selection selection;
  std::optional<std::string> allow_ids;
  std::optional<std::string> deny_ids;
  TypedColumns ids_column;
};

// `index` is what is searched, or null for points.
absl::StatusOr<Selection> ReadSelection(const SelectionArguments& arguments,
                                        const IndexInfo* index);

// A name that was fetched and that the index does not have is missing in every row.
void AddMissingAttributes(const Selection& selection, NeighboursReport& report);

// A header, and a line for each neighbour with its query, rank, id, distance and attributes.
absl::Status WriteNeighbourLines(const NeighboursReport& report, char delimiter,
                                 const Append& append);

}  // namespace clserve::cli
