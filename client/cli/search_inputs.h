// What the commands that search share: their points or index, their queries and their selection.
#pragma once

#include "client/cli/selection.h"
#include "client/cli/workspace.h"

namespace clserve::cli {

struct SearchArguments {
  // One of these two.
  std::string points;
  std::string index;
  IndexOptions index_options;
  // Empty makes the rows that are searched their own queries.
  std::string queries;
  std::vector<std::string> query_columns;
  std::optional<bool> query_header;
  SelectionArguments selection;
};

struct SearchInputs {
  // `options`, of any search, with the names of the columns.
  template <typename Options>
  Options WithColumnNames(Options options) const {
    options.query_columns = query_columns;
    options.point_columns = point_columns;
    return options;
  }

  // Returns `failure`, with advice on --query-columns if the columns' names may have caused it.
  absl::Status Explain(const absl::Status& failure) const;

  Searched searched;
  Queries queries = kOwnRows;
  std::vector<std::string> query_columns = {};
  std::vector<std::string> point_columns = {};
  // Known only if ReadSearch was told that the search writes ids.
  bool has_string_ids = false;
  // The queries' file, if it has names that are not those of the points.
  std::string misnamed_file = {};
};

absl::StatusOr<SearchInputs> ReadSearch(const Workspace& workspace,
                                        const SearchArguments& arguments, bool writes_ids);

// A file of one number for each row, as float64 [n]. An empty path gives nothing.
absl::StatusOr<std::optional<Input>> ReadNumberForEachRow(const std::string& path);

}  // namespace clserve::cli
