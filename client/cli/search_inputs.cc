#include "client/cli/search_inputs.h"

#include "client/cli/column_names.h"
#include "client/cli/inputs.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Nothing for a search of points, or if the index's ids and column names make no difference.
absl::StatusOr<std::optional<IndexInfo>> AskAboutIndex(const Workspace& workspace,
                                                       const SearchArguments& arguments,
                                                       bool is_needed) {
  const SelectionArguments& picked = arguments.selection;
  const bool matters = is_needed || picked.allow_ids || picked.deny_ids;
  if (arguments.index.empty() || !matters) return std::nullopt;
  ASSIGN_OR_RETURN(
      IndexInfo index,
      workspace.client.GetIndexAt(arguments.index, picked.selection.freshness, workspace.call));
  return index;
}

// `table.expected_columns` has the points' names, if the queries are to be matched by them.
absl::Status ReadQueries(const InputFile& file, const SearchArguments& arguments,
                         const Array& points, bool by_name, TableOptions table,
                         SearchInputs& search) {
  const bool points_have_names = !table.expected_columns.empty();
  if (!arguments.query_columns.empty()) table.columns = arguments.query_columns;
  if (arguments.query_header) table.header = arguments.query_header;
  ASSIGN_OR_RETURN(Array queries, file.Read(table));
  if (by_name && !points_have_names) {
    table.expected_columns = NamesMovedInComments(points, queries);
    if (!table.expected_columns.empty()) {
      ASSIGN_OR_RETURN(queries, file.Parse(table));
    }
  }
  search.queries = queries.tensor;
  if (by_name) search.query_columns = ColumnNames(queries);
  if (points_have_names && !queries.names.empty() &&
      search.query_columns != table.expected_columns) {
    search.misnamed_file = arguments.queries;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SearchInputs::Explain(const absl::Status& failure) const {
  if (misnamed_file.empty() || !absl::IsInvalidArgument(failure)) return failure;
  return Invalid(failure.message(), "; --query-columns lists the columns of ", misnamed_file,
                 " to use, in the order of the points'");
}

absl::StatusOr<SearchInputs> ReadSearch(const Workspace& workspace,
                                        const SearchArguments& arguments, bool writes_ids) {
  const bool has_queries = !arguments.queries.empty();
  std::vector<std::string> paths;
  if (arguments.index.empty()) paths.push_back(arguments.points);
  if (has_queries) paths.push_back(arguments.queries);
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs(paths, workspace.table));
  const bool has_table = has_queries && files.back().is_table();
  if (!arguments.query_columns.empty() && !has_table) {
    return Invalid("--query-columns is for a table, and ", arguments.queries, " is not one");
  }
  const bool by_name = has_table && arguments.query_columns.empty();
  TableOptions table = workspace.table;

  ASSIGN_OR_RETURN(const auto index, AskAboutIndex(workspace, arguments, by_name || writes_ids));
  SearchInputs search{.searched = Index::Named(arguments.index),
                      .has_string_ids = index && index->has_string_ids};
  ASSIGN_OR_RETURN(search.searched.selection,
                   ReadSelection(arguments.selection, index ? &*index : nullptr));
  Array points;
  if (arguments.index.empty()) {
    ASSIGN_OR_RETURN(points, files[0].Read(table));
    search.searched.points = points.tensor;
    search.searched.options = arguments.index_options;
    if (by_name) table.expected_columns = search.point_columns = ColumnNames(points);
  } else if (by_name) {
    table.expected_columns = index->columns;
  }
  if (has_queries) {
    RETURN_IF_ERROR(ReadQueries(files.back(), arguments, points, by_name, table, search));
  }
  return search;
}

absl::StatusOr<std::optional<Input>> ReadNumberForEachRow(const std::string& path) {
  if (path.empty()) return std::nullopt;
  // The flags for tables describe the points and the queries, and not this file.
  ASSIGN_OR_RETURN(const Array array, ReadInput(path, {}));
  const TensorSpec& spec = array.tensor.spec;
  if (spec.rank() == 0 || spec.elements() != spec.shape[0]) {
    return Invalid(path, " is ", spec.ToString(), "; it must have one number in each row");
  }
  const bool may_round = spec.dtype == DataType::kInt64 || spec.dtype == DataType::kUint64;
  std::vector<double> numbers(spec.elements());
  for (int64_t row = 0; row < spec.elements(); ++row) {
    numbers[row] = array.tensor.At(row);
    if (may_round && std::fabs(numbers[row]) >= 0x1p53) {
      return Invalid(path, " has integers of 2^53 or more, which float64 may round");
    }
  }
  return Input(Tensor::Of({spec.elements()}, std::move(numbers)));
}

}  // namespace clserve::cli
