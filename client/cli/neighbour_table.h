// The results of knn and radius as a table, with a line for each neighbour.
#pragma once

#include "client/cli/reporter.h"
#include "client/program/disk.h"

namespace clserve::cli {

// Adds a column with no values for each attribute that was fetched and that the index lacks.
void AddMissingAttributes(const Selection& selection, NeighboursReport& report);

// Writes a header, and a line for each neighbour with its query, rank, id, distance and attributes.
absl::Status WriteNeighbourLines(const NeighboursReport& report, char delimiter,
                                 const Append& append);

}  // namespace clserve::cli
