#include "client/cli/neighbour_table.h"

#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/lines.h"
#include "client/cli/formats/table/table.h"
#include "common/status_macros.h"

namespace clserve::cli {

void AddMissingAttributes(const Selection& selection, NeighboursReport& report) {
  for (const std::string& name : selection.fetch) {
    if (report.attributes.contains(name)) continue;
    SeriesBuilder none(SeriesType::kBool);
    while (none.rows() < report.indices.tensor.spec.elements()) none.AddMissing();
    report.attributes[name] = std::move(none).Build();
  }
}

absl::Status WriteNeighbourLines(const NeighboursReport& report, char delimiter,
                                 const Append& append) {
  std::vector<std::string> names = {"query", "rank", "id", "distance"};
  for (const auto& [name, series] : report.attributes) names.push_back(name);
  RETURN_IF_ERROR(append(HeaderLine(names, delimiter)));
  const Tensor& distances = report.distances.tensor;
  const int64_t cells = distances.spec.elements() * std::ssize(names);
  return AppendLines(append, report.queries(), cells, [&](std::string& text, int64_t query) {
    const auto [first, end] = report.PlacesOf(query);
    for (int64_t place = first; place < end; ++place) {
      AppendCell(text, report.QueryAt(query));
      AppendNumber(text += delimiter, place - first + 1);
      text += delimiter;
      report.ids ? AppendCell(text, *report.ids, place) : AppendCell(text, report.IdAt(place));
      VisitDataType(distances.spec.dtype, [&]<typename T>(T /*zero*/) {
        AppendNumber(text += delimiter, distances.As<T>()[place]);
      });
      for (const auto& [name, series] : report.attributes) {
        AppendCell(text += delimiter, series, place);
      }
      text += '\n';
    }
  });
}

}  // namespace clserve::cli
