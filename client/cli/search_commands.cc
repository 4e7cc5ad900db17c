#include "client/cli/search_commands.h"

#include "client/cli/formats/table/cells.h"
#include "client/cli/neighbour_table.h"
#include "client/cli/timed_search.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Checks the paths before the work is done.
absl::Status CheckOutputs(const SearchOutputs& files) {
  const std::pair<const char*, std::string> named[] = {{"-o", files.output},
                                                       {"--distances", files.distances},
                                                       {"--offsets", files.offsets},
                                                       {"--query-ids", files.query_ids}};
  for (const auto* file = std::begin(named); file != std::end(named); ++file) {
    RETURN_IF_ERROR(CheckOutput(file->second));
    for (const auto& [flag, path] : std::span(named, file)) {
      if (path.empty() || file->second.empty() || !IsSameFile(path, file->second)) continue;
      return Invalid(flag, " and ", file->first, " are both ", path, "; each needs a file");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SearchInputs> Prepare(const Workspace& workspace, const SearchArguments& arguments,
                                     const SearchOutputs& files) {
  RETURN_IF_ERROR(CheckOutputs(files));
  const bool writes_ids = !files.output.empty() || !files.query_ids.empty();
  ASSIGN_OR_RETURN(SearchInputs search, ReadSearch(workspace, arguments, writes_ids));
  if (search.has_string_ids && !files.query_ids.empty()) {
    RETURN_IF_ERROR(CheckTableOutput(files.query_ids, "a file of string ids").status());
  }
  return search;
}

// The delimiter of `output`, if string ids or attributes make it a table of the neighbours.
absl::StatusOr<std::optional<char>> DelimiterForLabels(const SearchInputs& search,
                                                       const std::string& output) {
  const Selection& selection = search.searched.selection;
  const bool has_labels = selection.fetch_all || !selection.fetch.empty() || search.has_string_ids;
  if (!has_labels || output.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const char delimiter,
                   CheckTableOutput(output, "an output with string ids or attributes"));
  return delimiter;
}

// Like TimedSearch, but an error about the columns' names also says which flag to use.
template <typename Ask>
auto Search(const Workspace& workspace, const SearchInputs& search, SearchReport& report, Ask ask) {
  auto result = TimedSearch(workspace, report, ask);
  return result.ok() ? result : search.Explain(result.status());
}

// Writes `results` and `files`, and the ids of the report's own rows if `query_ids` is a path.
absl::Status SaveSearch(const SearchReport& report, const std::string& query_ids,
                        std::vector<Saved> results, std::vector<OutputFile> files = {}) {
  if (report.own_rows && !report.own_rows->ids) {
    results.push_back({report.own_rows->indices.tensor(), query_ids});
  } else if (report.own_rows && !query_ids.empty()) {
    std::string lines = "id\n";
    for (int64_t query = 0; query < report.own_rows->total; ++query) {
      AppendCell(lines, report.QueryAt(query));
      lines += '\n';
    }
    files.push_back({query_ids, {Bytes::Own(std::move(lines))}});
  }
  return Save(results, std::move(files));
}

// With a delimiter, the file of the indices is a table of the neighbours.
absl::Status SaveAndReport(const Workspace& workspace, const SearchInputs& search,
                           const SearchOutputs& files, std::optional<char> delimiter,
                           NeighboursReport& report) {
  AddMissingAttributes(search.searched.selection, report);
  std::vector<Saved> arrays = {report.distances};
  if (report.offsets) arrays.push_back(*report.offsets);
  std::vector<OutputFile> tables;
  report.wrote_table = delimiter.has_value();
  if (delimiter) {
    tables.push_back({.path = files.output, .write_more = [&](const Append& append) {
                        return WriteNeighbourLines(report, *delimiter, append);
                      }});
  } else {
    arrays.push_back(report.indices);
  }
  RETURN_IF_ERROR(SaveSearch(report, files.query_ids, std::move(arrays), std::move(tables)));
  workspace.reporter->Neighbours(report);
  return absl::OkStatus();
}

absl::Status CountWithinRadius(const Workspace& workspace, const SearchInputs& search,
                               const RadiusOptions& options, const SearchOutputs& files) {
  CountsReport report;
  const auto ask = [&](const CallOptions& call) {
    return workspace.client.RadiusCounts(search.searched, search.queries, options, call);
  };
  ASSIGN_OR_RETURN(const CountsResult result, Search(workspace, search, report, ask));
  report.counts = {result.counts.tensor(), files.output};
  RETURN_IF_ERROR(SaveSearch(report, files.query_ids, {report.counts}));
  workspace.reporter->Counts(report);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunKnn(const Workspace& workspace, const KnnArguments& arguments) {
  const SearchOutputs& files = arguments.files;
  ASSIGN_OR_RETURN(const SearchInputs search, Prepare(workspace, arguments.search, files));
  ASSIGN_OR_RETURN(const std::optional<char> delimiter, DelimiterForLabels(search, files.output));

  NeighboursReport report;
  const auto ask = [&](const CallOptions& call) {
    const auto& [index, points, index_options, selection] = search.searched;
    const KnnOptions options = search.WithColumnNames(arguments.options);
    return points ? workspace.client.Knn(*points, index_options, selection, search.queries, options,
                                         call)
                  : workspace.client.Knn(index, selection, search.queries, options, call);
  };
  ASSIGN_OR_RETURN(const KnnResult result, Search(workspace, search, report, ask));
  report.indices = {result.indices.tensor(), files.output};
  report.distances = {result.distances.tensor(), files.distances};
  report.ids = result.ids;
  report.attributes = result.attributes;
  return SaveAndReport(workspace, search, files, delimiter, report);
}

absl::Status RunRadius(const Workspace& workspace, const RadiusArguments& arguments) {
  const SearchOutputs& files = arguments.files;
  if (!arguments.radius && arguments.radii.empty()) return Invalid("give --radius or --radii");
  ASSIGN_OR_RETURN(const SearchInputs search, Prepare(workspace, arguments.search, files));
  RadiusOptions options = search.WithColumnNames(RadiusOptions{.radius = arguments.radius});
  ASSIGN_OR_RETURN(options.radii, ReadNumberForEachRow(arguments.radii));
  if (arguments.counts) return CountWithinRadius(workspace, search, options, files);

  ASSIGN_OR_RETURN(std::optional<char> delimiter, DelimiterForLabels(search, files.output));
  // Lists that lie end to end mean nothing without their offsets.
  if (!files.output.empty() && files.offsets.empty()) {
    ASSIGN_OR_RETURN(delimiter, CheckTableOutput(files.output, "an output without --offsets"));
  }
  NeighboursReport report;
  const auto ask = [&](const CallOptions& call) {
    return workspace.client.Radius(search.searched, search.queries, options, call);
  };
  ASSIGN_OR_RETURN(const RadiusResult result, Search(workspace, search, report, ask));
  report.offsets = {result.offsets.tensor(), files.offsets};
  report.indices = {result.indices.tensor(), files.output};
  report.distances = {result.distances.value().tensor(), files.distances};
  report.ids = result.ids;
  report.attributes = result.attributes;
  return SaveAndReport(workspace, search, files, delimiter, report);
}

absl::Status RunPairCounts(const Workspace& workspace, const PairCountsArguments& arguments) {
  RETURN_IF_ERROR(CheckOutput(arguments.output));
  ASSIGN_OR_RETURN(const SearchInputs search,
                   ReadSearch(workspace, arguments.search, /*writes_ids=*/false));
  PairCountsOptions options = search.WithColumnNames(PairCountsOptions{.edges = arguments.edges});
  ASSIGN_OR_RETURN(options.point_weights, ReadNumberForEachRow(arguments.weights));
  ASSIGN_OR_RETURN(options.query_weights, ReadNumberForEachRow(arguments.query_weights));
  if (!arguments.weight_attribute.empty()) options.point_weights = arguments.weight_attribute;
  if (!search.queries) options.query_weights = options.point_weights;

  CountsReport report;
  const auto ask = [&](const CallOptions& call) {
    return workspace.client.PairCounts(search.searched, search.queries, options, call);
  };
  ASSIGN_OR_RETURN(const CountsResult result, Search(workspace, search, report, ask));
  report.counts = {result.counts.tensor(), arguments.output};
  report.edges = arguments.edges;
  RETURN_IF_ERROR(Save({report.counts}));
  workspace.reporter->Counts(report);
  return absl::OkStatus();
}

}  // namespace clserve::cli
