#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/chart.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/reporter.h"
#include "client/cli/terminal.h"
#include "client/program/names.h"
#include "client/program/text.h"
#include "common/rows.h"

namespace clserve::cli {
namespace {

// A larger array shows only the ends of its long axes, as in NumPy.
constexpr int64_t kMostValues = 1000;
constexpr int64_t kValuesAtEachEnd = 3;
constexpr int64_t kMostNeighbours = 100;
constexpr absl::string_view kShortened = "shortened; --json and -o give every value";

std::string ElementText(const Tensor& tensor, int64_t position) {
  std::string text;
  VisitDataType(tensor.spec.dtype,
                [&]<typename T>(T /*zero*/) { AppendNumber(text, tensor.As<T>()[position]); });
  return text;
}

// Lays out a tensor in nested brackets.
class ArrayText {
 public:
  explicit ArrayText(const Tensor& tensor) : tensor_(tensor) {
    if (tensor.spec.elements() == 0) {
      text_ = "[]";
      return;
    }
    // The first pass finds how wide the columns must be.
    Append(0, 0);
    text_.clear();
    Append(0, 0);
  }

  const std::string& text() const { return text_; }
  bool shortened() const { return shortened_; }

 private:
  void Append(int axis, int64_t outer) {
    const TensorSpec& spec = tensor_.spec;
    if (axis == spec.rank()) {
      const std::string element = ElementText(tensor_, outer);
      width_ = std::max<int>(width_, element.size());
      absl::StrAppendFormat(&text_, "%*s", width_, element);
      return;
    }
    const int64_t size = spec.shape[axis];
    const int inner_axes = spec.rank() - axis - 1;
    const std::string gap =
        inner_axes == 0 ? " " : Repeat("\n", inner_axes) + Repeat(" ", axis + 1);
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += gap;
      if (spec.elements() > kMostValues && i == kValuesAtEachEnd && size > 2 * kValuesAtEachEnd) {
        text_ += "..." + gap;
        i = size - kValuesAtEachEnd;
        shortened_ = true;
      }
      Append(axis + 1, outer * size + i);
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  std::string text_;
  int width_ = 0;
  bool shortened_ = false;
};

void PrintFaint(absl::string_view line) { PrintLine(Styled(Style::kFaint, line)); }

void PrintTiming(absl::string_view what, const Timing& timing) {
  const Execution& execution = timing.execution;
  std::string line = absl::StrCat(what, " in ", FormatSeconds(timing.seconds));
  if (!execution.device.empty()) {
    absl::StrAppend(&line, " (", FormatSeconds(execution.compute_seconds), " computing on ",
                    Printable(execution.device), ")");
  }
  PrintFaint(line);
}

void PrintWritten(absl::string_view file, absl::string_view content) {
  PrintLine(absl::StrCat("wrote ", Styled(Style::kBold, Printable(file)), ": ", content));
}

// False if the result went to no file.
bool PrintSaved(const Saved& result) {
  if (result.file.empty()) return false;
  PrintWritten(result.file, result.tensor.spec.ToString());
  return true;
}

// Returns whether any is shortened.
bool AddAttributeCells(const Attributes& attributes, int64_t place, std::vector<std::string>& row) {
  bool shortened = false;
  for (const auto& [name, series] : attributes) {
    const std::string text = CellText(series.At(place));
    shortened |= row.emplace_back(Abridged(text)) != Printable(text);
  }
  return shortened;
}

void PrintNeighbours(const NeighboursReport& report) {
  Table rows = {{"query", "rank", report.ids ? "id" : "index", "distance"}};
  for (const auto& [name, series] : report.attributes) rows[0].push_back(Printable(name));
  const auto is_full = [&] { return std::ssize(rows) > kMostNeighbours; };
  bool shortened = false;
  int64_t query = 0;
  for (; query < report.queries() && !is_full(); ++query) {
    const std::string name = Printable(CellText(report.QueryAt(query)));
    const auto [first, end] = report.PlacesOf(query);
    if (first == end) rows.emplace_back(Table::value_type{name, "", "none"}).resize(rows[0].size());
    int64_t i = first;
    for (; i < end && !is_full(); ++i) {
      rows.push_back({i == first ? name : "", absl::StrCat(i - first + 1),
                      Printable(CellText(report.IdAt(i))),
                      ElementText(report.distances.tensor, i)});
      shortened |= AddAttributeCells(report.attributes, i, rows.back());
    }
    shortened |= i < end;
  }
  PrintColumns(rows, report.ids ? ">><" : ">>><");
  if (shortened || query < report.queries()) PrintFaint(kShortened);
}

void PrintCounts(const CountsReport& report) {
  const Tensor& counts = report.counts.tensor;
  const bool of_pairs = !report.edges.empty();
  const Tensor edges = Tensor::Of({std::ssize(report.edges)}, report.edges);
  Table rows(1);
  rows[0] = {"query", "count"};
  if (of_pairs) rows[0] = {"above", "up to", "pairs"};
  for (int64_t i = 0; i < std::min(counts.spec.elements(), kMostNeighbours); ++i) {
    if (of_pairs) {
      rows.push_back({ElementText(edges, i), ElementText(edges, i + 1), ElementText(counts, i)});
    } else {
      rows.push_back({Printable(CellText(report.QueryAt(i))), ElementText(counts, i)});
    }
  }
  PrintColumns(rows, ">");
  if (counts.spec.elements() > kMostNeighbours) PrintFaint(kShortened);
}

void PrintSearchTiming(const std::string& what, const SearchReport& report) {
  PrintTiming(absl::StrCat(what, " by ", Spelling(report.algorithm)), report.timing);
}

std::string AttributeTypesText(const AttributeTypes& types) {
  if (types.empty()) return "none";
  return absl::StrJoin(types, ", ", [](std::string* text, const auto& entry) {
    absl::StrAppend(text, Printable(entry.first), ":", TypeWord(entry.second));
  });
}

// Such as "minkowski with p = 3, periodic in 10 x 10 x 0".
std::string MetricText(const IndexOptions& options) {
  std::string text = Spelling(options.metric);
  if (options.p) absl::StrAppend(&text, " with p = ", *options.p);
  if (options.metric == Metric::kHaversine) text += options.degrees ? " in degrees" : " in radians";
  if (!options.box.empty())
    absl::StrAppend(&text, ", periodic in ", absl::StrJoin(options.box, " x "));
  return text;
}

// Such as "auto, longest-box splitting, leaves of 32".
std::string AlgorithmText(const IndexOptions& options) {
  std::string text = Spelling(options.algorithm);
  if (options.algorithm == Algorithm::kBruteForce) return text;
  absl::StrAppend(&text, ", ", Spelling(options.splitting), " splitting");
  if (options.leaf_size != 0) absl::StrAppend(&text, ", leaves of ", options.leaf_size);
  if (options.tree_depth != 0) absl::StrAppend(&text, ", depth ", options.tree_depth);
  return text;
}

void PrintMatches(const MatchReport& report) {
  Table rows = {report.names};
  for (int64_t line = 0; line < std::min(report.lines(), kMostNeighbours); ++line) {
    const MatchReport::Match& match = report.matches[line];
    rows.push_back({Printable(CellText(report.At(line, 0))),
                    Printable(CellText(report.At(line, 1))),
                    match.right >= 0 ? absl::StrFormat("%.6g", match.distance) : "none"});
  }
  PrintColumns(rows, "<<>");
  if (report.lines() > kMostNeighbours) PrintFaint(kShortened);
}

class TextReporter final : public Reporter {
 public:
  void Histogram(const HistogramReport& report) const override {
    if (!PrintSaved(report.counts)) {
      PrintLine(absl::StrCat(Styled(Style::kBold, Printable(report.input)), ": ",
                             report.input_spec.ToString()));
      DrawHistograms(report);
    }
    PrintTiming(absl::StrCat(Counted(report.input_spec.elements(), "value"), ", ",
                             Counted(report.edges.size() - 1, "bin"), ","),
                report.timing);
  }

  void Histogramdd(const HistogramddReport& report) const override {
    for (size_t i = 0; i < report.edges.size(); ++i) {
      const std::vector<ExactNumber>& edges = report.edges[i];
      PrintLine(absl::StrFormat("axis %d: %s from %.10g to %.10g", i,
                                Counted(edges.size() - 1, "bin"), edges.front(), edges.back()));
    }
    if (report.outside > 0) PrintLine(absl::StrCat("not in a bin: ", Grouped(report.outside)));
    Values("counts", report.counts, report.timing);
  }

  void Values(const std::string& /*field*/, const Saved& result,
              const Timing& timing) const override {
    if (PrintSaved(result)) {
      return PrintTiming(Counted(result.tensor.spec.elements(), "value"), timing);
    }
    const ArrayText array(result.tensor);
    PrintLine(array.text());
    if (array.shortened()) PrintFaint(kShortened);
    PrintTiming(result.tensor.spec.ToString(), timing);
  }

  void Neighbours(const NeighboursReport& report) const override {
    if (report.wrote_table) {
      PrintWritten(report.indices.file, "a line for each neighbour");
    } else if (!PrintSaved(report.indices)) {
      PrintNeighbours(report);
    }
    PrintSaved(report.distances);
    if (report.offsets) PrintSaved(*report.offsets);
    PrintSearchTiming(Counted(report.queries(), "query", "queries"), report);
  }

  void Counts(const CountsReport& report) const override {
    if (!PrintSaved(report.counts)) PrintCounts(report);
    const int64_t counts = report.counts.tensor.spec.elements();
    PrintSearchTiming(
        report.edges.empty() ? Counted(counts, "query", "queries") : Counted(counts, "bin"),
        report);
  }

  void Matches(const MatchReport& report) const override {
    if (!report.file.empty()) {
      PrintWritten(report.file, absl::StrJoin(report.names, ", "));
    } else if (report.lines() > 0) {
      PrintMatches(report);
    }
    PrintTiming(
        absl::StrCat(Counted(report.pairs, "match", "matches"), " for ",
                     Grouped(report.matched_rows), " of ", Counted(report.left_rows, "row"), ","),
        report.timing);
  }

  void IndexCreated(const IndexInfo& index, const Timing& timing) const override {
    PrintLine(absl::StrCat("created ", Styled(Style::kBold, Printable(index.name)), ": ",
                           index.points.ToString(), ", ", MetricText(index.options),
                           index.has_ids ? ", with ids" : ""));
    PrintTiming(Counted(index.points.shape[0], "point"), timing);
  }

  void IndexDeleted(const std::string& name) const override {
    PrintLine("deleted " + Styled(Style::kBold, Printable(name)));
  }

  void IndexDetails(const IndexInfo& index) const override {
    Table facts = {
        {"name", Printable(index.name)},
        {"generation", absl::StrCat(index.generation)},
        {"rows", Grouped(index.points.shape[0])},
        {"dimensions", Grouped(index.points.shape[1])},
        {"columns",
         index.columns.empty() ? "no names" : Printable(absl::StrJoin(index.columns, ", "))},
        {"type", absl::StrCat(NameOf(index.points.dtype))},
        {"ids", index.has_string_ids ? "strings"
                : index.has_ids      ? "integers"
                                     : "the rows' numbers"},
        {"attributes", AttributeTypesText(index.attribute_types)},
        {"metric", MetricText(index.options)},
        {"algorithm", AlgorithmText(index.options)},
        {"segments",
         absl::StrCat(index.segments, ", with ", Counted(index.dead_rows, "deleted row"))},
        {"on disk", FormatBytes(index.disk_bytes)},
        {"in host memory", FormatBytes(index.host_bytes)}};
    for (const Residence& residence : index.residences) {
      facts.push_back({"on " + Printable(residence.device),
                       absl::StrCat(FormatBytes(residence.bytes), ": ",
                                    Counted(residence.searchable_rows, "row"), " searchable, ",
                                    Grouped(residence.full_rows), " in full")});
    }
    if (index.residences.empty()) facts.push_back({"on devices", "nothing at present"});
    for (const std::string& line : InColumns(facts, "<")) PrintLine(line);
  }

  void RowsChanged(const ChangeReport& report) const override {
    const auto& [index, removed_rows, first_number] = report.result;
    std::string line = "removed " + Counted(removed_rows, "row");
    if (report.written_rows) {
      line = absl::StrCat("wrote ", Counted(*report.written_rows, "row"),
                          index.has_ids ? ", replacing " + Grouped(removed_rows)
                                        : absl::StrCat(", numbered from ", first_number));
    }
    PrintLine(absl::StrCat(line, "; ", Styled(Style::kBold, Printable(index.name)), " has ",
                           Counted(index.points.shape[0], "row")));
    PrintTiming(absl::StrCat("generation ", index.generation), {.seconds = report.seconds});
  }

  void Rows(const FoundRows& got) const override {
    const Tensor& points = got.rows.points;
    for (int64_t row = 0; row < std::ssize(got.found); ++row) {
      const std::string id = Styled(Style::kBold, Printable(CellText(got.rows.IdAt(row))));
      PrintLine(got.found[row] ? id : id + ": no such row");
      if (!got.found[row]) continue;
      Tensor point = RowsOf(points, row, 1);
      point.spec.shape = {points.spec.shape[1]};
      Table facts = {{"point", ArrayText(point).text()}};
      for (const auto& [name, series] : got.rows.attributes) {
        if (series.Has(row))
          facts.push_back({Printable(name), Printable(CellText(series.At(row)))});
      }
      for (const std::string& line : InColumns(facts, "<")) PrintLine("  " + line);
    }
    PrintFaint(absl::StrCat("generation ", got.generation));
  }

  void Exported(const ExportReport& report) const override {
    PrintWritten(report.file, absl::StrCat(Counted(report.rows, "row"), " of generation ",
                                           report.index.generation));
    PrintLine("to read it back: clserve index create NAME FILE " +
              absl::StrJoin(report.create_flags, " "));
  }

  void Indexes(const std::vector<IndexInfo>& indexes, const std::string& prefix) const override {
    if (indexes.empty() && !prefix.empty())
      return PrintLine("no index starts with " + Quoted(prefix));
    if (indexes.empty()) return PrintLine("no indexes; make one with `clserve index create`");
    Table rows = {
        {"name", "rows", "dimensions", "type", "metric", "algorithm", "ids", "generation"}};
    for (const IndexInfo& index : indexes) {
      if (!index.error.empty()) continue;
      rows.push_back({Printable(index.name), Grouped(index.points.shape[0]),
                      Grouped(index.points.shape[1]), absl::StrCat(NameOf(index.points.dtype)),
                      Spelling(index.options.metric), Spelling(index.options.algorithm),
                      index.has_ids ? "yes" : "no", absl::StrCat(index.generation)});
    }
    PrintColumns(rows, "<>><<<<>");
    for (const IndexInfo& index : indexes) {
      if (index.error.empty()) continue;
      PrintLine(Styled(Style::kRed, Printable(index.name + " cannot be read: " + index.error)));
    }
  }

  void Devices(const std::vector<DeviceInfo>& devices) const override {
    Table rows = {{"device", "type", "memory", "budget", "used", "name"}};
    for (const DeviceInfo& device : devices) {
      rows.push_back({Printable(device.id), Printable(device.type),
                      FormatBytes(device.memory_bytes), FormatBytes(device.budget_bytes),
                      FormatBytes(device.used_bytes), Printable(device.name)});
    }
    PrintColumns(rows, "<<>>><");
  }

  // A failure is reported as any other is, on standard error.
  void Health(const std::string& server, const absl::Status& status) const override {
    if (status.ok()) PrintLine(Printable(server) + " is " + Styled(Style::kGreen, "serving"));
  }
};

}  // namespace

std::unique_ptr<Reporter> MakeTextReporter() { return std::make_unique<TextReporter>(); }

}  // namespace clserve::cli
