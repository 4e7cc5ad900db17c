#include <algorithm>
#include <cstring>

#include "client/cli/column_names.h"
#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/program/disk.h"
#include "client/program/text.h"
#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// A search of at least this many batches goes batch by batch when someone is watching.
constexpr int64_t kFirstBatch = 1024;
constexpr int64_t kFewestBatches = 8;
constexpr Seconds kBatchTime{1};

// Copies `batch` to its place among `total` rows. The first batch allocates `whole`.
void PlaceRows(const Output& batch, int64_t first, int64_t total, Output& whole) {
  const Tensor& rows = batch.tensor();
  if (first == 0) whole.value = Tensor::Allocate({rows.spec.dtype, {total, rows.spec.shape[1]}});
  const Tensor target = RowsOf(whole.tensor(), first, rows.spec.shape[0]);
  std::memcpy(target.data.data(), rows.data.data(), rows.data.size());
}

// Appends a batch's ids or one of its attributes to those of the earlier batches.
void AppendRows(const Series& batch, std::optional<SeriesBuilder>& whole) {
  if (!whole) whole.emplace(batch.type);
  for (int64_t row = 0; row < batch.rows; ++row) whole->AddRowOf(batch, row);
}

// The same answer as one call gives, in calls of about kBatchTime that move the bar.
absl::StatusOr<KnnResult> SearchInBatches(const Workspace& workspace, const Index& index,
                                          Selection selection, const Tensor& queries,
                                          const KnnOptions& options) {
  Progress progress("Searching");
  const int64_t total = queries.spec.shape[0];
  KnnResult whole;
  std::optional<SeriesBuilder> ids;
  std::map<std::string, std::optional<SeriesBuilder>> attributes;
  for (int64_t done = 0, size = kFirstBatch; done < total;) {
    progress.Update(static_cast<double>(done) / total, "of " + Counted(total, "query", "queries"));
    const auto start = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(const KnnResult batch,
                     workspace.client.Knn(index, selection, RowsOf(queries, done, size), options,
                                          workspace.call));
    const double speed_up = kBatchTime / (std::chrono::steady_clock::now() - start);
    selection.freshness = {.at_generation = batch.generation};
    if (batch.ids) AppendRows(*batch.ids, ids);
    for (const auto& [name, series] : batch.attributes) AppendRows(series, attributes[name]);
    PlaceRows(batch.indices, done, total, whole.indices);
    PlaceRows(batch.distances, done, total, whole.distances);
    whole.generation = batch.generation;
    whole.algorithm = batch.algorithm;
    whole.execution.device = batch.execution.device;
    for (const auto phase : {&Execution::queue_seconds, &Execution::copy_in_seconds,
                             &Execution::compute_seconds, &Execution::copy_out_seconds}) {
      whole.execution.*phase += batch.execution.*phase;
    }
    done += size;
    size = std::min<double>(std::max<double>(size * speed_up, kFirstBatch), total - done);
  }
  if (ids) whole.ids = std::move(*ids).Build();
  for (auto& [name, series] : attributes)
    whole.attributes[name] = std::move(series).value().Build();
  return whole;
}

// What a search sends. With a named index, `points` is not used.
struct Search {
  Tensor points;
  Tensor queries;
  KnnOptions options;
  Selection selection;
  // The queries have names that are not those of the points, so the server will refuse them.
  bool names_differ = false;
  // Set if the output is a table with a line for each neighbour.
  std::optional<char> output_delimiter;
};

// Nothing for a search of points, or if the index's ids and column names make no difference.
absl::StatusOr<std::optional<IndexInfo>> AskAboutIndex(const Workspace& workspace,
                                                       const KnnArguments& arguments,
                                                       bool by_name) {
  const SelectionArguments& picked = arguments.selection;
  const bool matters = by_name || picked.allow_ids || picked.deny_ids || !arguments.output.empty();
  if (arguments.index.empty() || !matters) return std::nullopt;
  ASSIGN_OR_RETURN(
      IndexInfo index,
      workspace.client.GetIndexAt(arguments.index, picked.selection.freshness, workspace.call));
  return index;
}

absl::StatusOr<Search> ReadSearch(const Workspace& workspace, const KnnArguments& arguments) {
  std::vector<std::string> paths = {arguments.queries};
  if (arguments.index.empty()) paths.insert(paths.begin(), arguments.points);
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs(paths, workspace.table));
  const InputFile& query_file = files.back();
  if (!arguments.query_columns.empty() && !query_file.is_table()) {
    return Invalid("--query-columns is for a table, and ", arguments.queries, " is not one");
  }
  const bool by_name = query_file.is_table() && arguments.query_columns.empty();
  TableOptions table = workspace.table;

  Search search{.options = arguments.options};
  ASSIGN_OR_RETURN(const auto index, AskAboutIndex(workspace, arguments, by_name));
  ASSIGN_OR_RETURN(search.selection, ReadSelection(arguments.selection, index ? &*index : nullptr));
  const bool has_labels = search.selection.fetch_all || !search.selection.fetch.empty() ||
                          (index && index->has_string_ids);
  if (has_labels && !arguments.output.empty()) {
    ASSIGN_OR_RETURN(search.output_delimiter,
                     CheckTableOutput(arguments.output, "an output with string ids or attributes"));
  }
  Array points;
  if (arguments.index.empty()) {
    ASSIGN_OR_RETURN(points, files[0].Read(table));
    search.points = points.tensor;
    if (by_name) table.expected_columns = search.options.point_columns = ColumnNames(points);
  } else if (by_name) {
    table.expected_columns = index->columns;
  }
  const bool points_have_names = !table.expected_columns.empty();
  if (!arguments.query_columns.empty()) table.columns = arguments.query_columns;
  if (arguments.query_header) table.header = arguments.query_header;
  ASSIGN_OR_RETURN(Array queries, query_file.Read(table));
  if (by_name && !points_have_names) {
    table.expected_columns = NamesMovedInComments(points, queries);
    if (!table.expected_columns.empty()) {
      ASSIGN_OR_RETURN(queries, query_file.Parse(table));
    }
  }
  search.queries = queries.tensor;
  if (by_name) search.options.query_columns = ColumnNames(queries);
  search.names_differ = points_have_names && !queries.labels.empty() &&
                        search.options.query_columns != table.expected_columns;
  return search;
}

absl::StatusOr<KnnResult> SearchWatched(const Workspace& workspace, const KnnArguments& arguments,
                                        const Search& search) {
  Index index = Index::Named(arguments.index);
  KnnOptions options = search.options;
  if (arguments.index.empty()) {
    Progress progress("Indexing");
    const CreateIndexOptions creation{.options = arguments.index_options,
                                      .columns = std::exchange(options.point_columns, {})};
    ASSIGN_OR_RETURN(index, workspace.client.CreateIndex(search.points, creation,
                                                         workspace.WithProgress(progress)));
  }
  return SearchInBatches(workspace, index, search.selection, search.queries, options);
}

absl::StatusOr<KnnResult> RunSearch(const Workspace& workspace, const KnnArguments& arguments,
                                    const Search& search) {
  const Tensor& queries = search.queries;
  if (Progress::Visible() && !workspace.call.timeout && queries.spec.rank() == 2 &&
      queries.spec.shape[0] >= kFewestBatches * kFirstBatch) {
    // On a failure, the one call below counts rows as the file does and sees one generation.
    absl::StatusOr<KnnResult> result = SearchWatched(workspace, arguments, search);
    if (result.ok()) return result;
  }
  Progress progress("Searching");
  const CallOptions call = workspace.WithProgress(progress);
  absl::StatusOr<KnnResult> result =
      arguments.index.empty()
          ? workspace.client.Knn(search.points, arguments.index_options, search.selection, queries,
                                 search.options, call)
          : workspace.client.Knn(Index::Named(arguments.index), search.selection, queries,
                                 search.options, call);
  if (!search.names_differ || !absl::IsInvalidArgument(result.status())) return result;
  return Invalid(result.status().message(), "; --query-columns lists the columns of ",
                 arguments.queries, " to use, in the order of the points'");
}

}  // namespace

absl::Status RunKnn(const Workspace& workspace, const KnnArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  RETURN_IF_ERROR(CheckOutput(arguments.distances_output));
  if (!arguments.output.empty() && !arguments.distances_output.empty() &&
      IsSameFile(arguments.output, arguments.distances_output)) {
    return Invalid("-o and --distances are both ", arguments.output, "; each needs a file");
  }
  ASSIGN_OR_RETURN(const Search search, ReadSearch(workspace, arguments));

  const auto start = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(const KnnResult result, RunSearch(workspace, arguments, search));
  KnnReport report{
      .indices = {result.indices.tensor(), arguments.output},
      .distances = {result.distances.tensor(), arguments.distances_output},
      .algorithm = result.algorithm,
      .generation = result.generation,
      .timing = {result.execution, Seconds(std::chrono::steady_clock::now() - start).count()},
      .ids = result.ids,
      .attributes = result.attributes,
      .wrote_table = search.output_delimiter.has_value()};
  AddMissingAttributes(search.selection, report);
  if (search.output_delimiter) {
    const OutputFile table{arguments.output,
                           {Bytes::Own(NeighbourLines(report, *search.output_delimiter))}};
    RETURN_IF_ERROR(Save({report.distances}, {table}));
  } else {
    RETURN_IF_ERROR(Save({report.indices, report.distances}));
  }
  workspace.reporter->Knn(report);
  return absl::OkStatus();
}

}  // namespace clserve::cli
