#include "client/cli/cross_match_command.h"

#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/lines.h"
#include "client/cli/timed_search.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Refuses a radius in metres on the sky, and a match of the sky with a map, going by the names of
// the columns.
absl::Status CheckSpheres(const Catalogue& left, const Catalogue& right,
                          const CrossMatchArguments& arguments) {
  const SeparationUnit& unit = arguments.radius.unit;
  if (unit.is_length && (left.is_celestial == true || right.is_celestial == true)) {
    return Invalid("a radius in ", unit.name,
                   " is for a map, and these coordinates are of the sky; ",
                   "give an angle, such as 1arcsec or 1arcmin");
  }
  if (!left.is_celestial || !right.is_celestial || left.is_celestial == right.is_celestial)
    return absl::OkStatus();
  const CatalogueArguments& map = *left.is_celestial ? arguments.right : arguments.left;
  if (!map.longitude.empty() && !map.latitude.empty()) return absl::OkStatus();
  return Invalid(map.path, " has a longitude and a latitude, and the other file a right ascension ",
                 "and a declination; if both are in one frame, name the columns with --", map.side,
                 "-lon and --", map.side, "-lat");
}

// The queries are the left's positions, and the indices count the right's.
absl::StatusOr<NeighboursReport> FindNeighbours(const Workspace& workspace, const Catalogue& left,
                                                const Catalogue& right,
                                                const CrossMatchArguments& arguments) {
  const IndexOptions sphere{.metric = Metric::kHaversine, .degrees = true};
  const Queries queries = &left == &right ? Queries(kOwnRows) : Queries(left.positions);
  const double radius = arguments.radius.degrees();
  NeighboursReport found;
  if (arguments.all) {
    const auto ask = [&](const CallOptions& call) {
      return workspace.client.Radius({right.positions, sphere}, queries, {.radius = radius}, call);
    };
    ASSIGN_OR_RETURN(const RadiusResult result, TimedSearch(workspace, found, ask));
    found.offsets = {result.offsets.tensor()};
    found.indices = {result.indices.tensor()};
    found.distances = {result.distances.value().tensor()};
  } else {
    const auto ask = [&](const CallOptions& call) {
      return workspace.client.Knn(right.positions, sphere, queries, {.max_distance = radius}, call);
    };
    ASSIGN_OR_RETURN(const KnnResult result, TimedSearch(workspace, found, ask));
    found.indices = {result.indices.tensor()};
    found.distances = {result.distances.tensor()};
  }
  return found;
}

// `found` is empty if either side has no positions.
MatchReport ListMatches(const Catalogue& left, const Catalogue& right,
                        const std::optional<NeighboursReport>& found,
                        const CrossMatchArguments& arguments) {
  MatchReport report{.left_ids = left.ids,
                     .right_ids = right.ids,
                     .left_rows = left.ids.rows,
                     .file = arguments.output};
  if (found) report.timing = found->timing;
  const Separation& radius = arguments.radius;
  report.matches.reserve(left.ids.rows + (found ? found->indices.tensor.spec.elements() : 0));
  int64_t query = 0;
  for (int64_t row = 0; row < left.ids.rows; ++row) {
    const bool was_asked = found && query < std::ssize(left.rows) && left.rows[query] == row;
    const auto [first, end] = was_asked ? found->PlacesOf(query++) : std::pair<int64_t, int64_t>();
    for (int64_t place = first; place < end; ++place) {
      const int64_t other = right.rows[found->indices.tensor.As<int64_t>()[place]];
      const double distance = found->distances.tensor.At(place) * radius.unit.per_degree;
      // Converting the unit could round a distance that equals the radius to just above it.
      report.matches.push_back({row, other, std::min(distance, radius.amount)});
    }
    report.matched_rows += first < end ? 1 : 0;
    report.pairs += end - first;
    if (first == end && arguments.keep_unmatched) report.matches.push_back({row, -1, 0});
  }
  report.names = {left.is_numbered ? "left_row" : "left_id",
                  right.is_numbered ? "right_row" : "right_id",
                  absl::StrCat("distance_", radius.unit.name)};
  return report;
}

// The right's ids are read in no order, so each would be waited for.
void PrefetchIdsAfter(const MatchReport& report, int64_t line) {
  constexpr int64_t kAhead = 12;
  const auto row_at = [&](int64_t later) {
    return std::max<int64_t>(report.matches[std::min(later, report.lines() - 1)].right, 0);
  };
  const Series& ids = report.right_ids;
  if (ids.rows == 0) return;
  ids.PrefetchEntry(row_at(line + 2 * kAhead));
  ids.PrefetchText(row_at(line + kAhead));
}

absl::Status WriteMatchLines(const MatchReport& report, char delimiter, const Append& append) {
  RETURN_IF_ERROR(append(HeaderLine(report.names, delimiter)));
  const int64_t cells = report.lines() * std::ssize(report.names);
  return AppendLines(append, report.lines(), cells, [&](std::string& text, int64_t line) {
    PrefetchIdsAfter(report, line);
    const MatchReport::Match& match = report.matches[line];
    AppendCell(text, report.left_ids, match.left);
    text += delimiter;
    if (match.right >= 0) AppendCell(text, report.right_ids, match.right);
    AppendCell(text += delimiter, report.At(line, 2));
    text += '\n';
  });
}

}  // namespace

absl::Status RunCrossMatch(const Workspace& workspace, const CrossMatchArguments& arguments) {
  char delimiter = ',';
  if (!arguments.output.empty()) {
    ASSIGN_OR_RETURN(delimiter, CheckTableOutput(arguments.output, "a table of matches"));
  }
  std::vector<const CatalogueArguments*> sides = {&arguments.left};
  if (!arguments.right.path.empty()) sides.push_back(&arguments.right);
  std::vector<std::string> paths;
  for (const CatalogueArguments* side : sides) {
    if (!arguments.output.empty() && IsSameFile(side->path, arguments.output)) {
      return Invalid("-o would replace the catalogue ", side->path, "; give another name");
    }
    paths.push_back(side->path);
  }
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs(paths, workspace.table));
  std::vector<Catalogue> catalogues(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    ASSIGN_OR_RETURN(catalogues[i],
                     Catalogue::Read(files[i], *sides[i], arguments.rules, workspace.table));
  }
  const Catalogue& left = catalogues.front();
  const Catalogue& right = catalogues.back();
  RETURN_IF_ERROR(CheckSpheres(left, right, arguments));

  std::optional<NeighboursReport> found;
  if (!left.rows.empty() && !right.rows.empty()) {
    ASSIGN_OR_RETURN(found, FindNeighbours(workspace, left, right, arguments));
  }
  const MatchReport report = ListMatches(left, right, found, arguments);
  if (!arguments.output.empty()) {
    const auto write = [&](const Append& append) {
      return WriteMatchLines(report, delimiter, append);
    };
    RETURN_IF_ERROR(Save({}, {{.path = arguments.output, .write_more = write}}));
  }
  for (size_t i = 0; i < files.size(); ++i) files[i].PrintNotes(catalogues[i].notes);
  workspace.reporter->Matches(report);
  return absl::OkStatus();
}

}  // namespace clserve::cli
