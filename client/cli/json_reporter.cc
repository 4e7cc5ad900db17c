#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/reporter.h"
#include "client/program/names.h"

namespace clserve::cli {
namespace {

using Json = nlohmann::ordered_json;
using NamedResults = std::vector<std::pair<std::string, Saved>>;

void Emit(std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  text.clear();
}

// Floats are widened, so that a reader who takes them as doubles has them exactly. JSON has no
// NaN or infinity; the strings are those of protobuf's JSON.
template <typename T>
void AppendJsonNumber(std::string& text, T value) {
  if constexpr (std::is_integral_v<T>) {
    AppendNumber(text, value);
  } else if (const auto wide = static_cast<double>(value); std::isfinite(wide)) {
    const size_t start = text.size();
    AppendNumber(text, wide);
    if (wide == std::trunc(wide) && text.find('e', start) == std::string::npos) text += ".0";
  } else {
    text += std::isnan(wide) ? R"("NaN")" : wide > 0 ? R"("Infinity")" : R"("-Infinity")";
  }
}

// `append_next()` appends each element in turn.
void AppendJsonArray(std::string& text, std::span<const int64_t> shape, const auto& append_next) {
  if (text.size() > 64 * kKiB) Emit(text);
  if (shape.empty()) return append_next();
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) text += ',';
    AppendJsonArray(text, shape.subspan(1), append_next);
  }
  text += ']';
}

// Beyond ASCII everything is escaped, so that a terminal obeys no control character in it.
std::string Dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

void AppendJsonCell(std::string& text, const Cell& cell) {
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, std::monostate>) {
          text += "null";
        } else if constexpr (std::is_same_v<T, double>) {
          AppendJsonNumber(text, value);
        } else {
          text += Dump(value);
        }
      },
      cell);
}

// Starts the object with the members "ids" and "attributes", whose values all have this shape.
// `id_at(i)` gives element i of the ids.
std::string StartWithLabels(const Shape& shape, const auto& id_at, const Attributes& attributes) {
  std::string text = R"({"ids":)";
  int64_t next = 0;
  AppendJsonArray(text, shape, [&] { AppendJsonCell(text, id_at(next++)); });
  text += R"(,"attributes":{)";
  for (const auto& attribute : attributes) {
    text += (&attribute == &*attributes.begin() ? "" : ",") + Dump(attribute.first) + ":";
    next = 0;
    AppendJsonArray(text, shape, [&] { AppendJsonCell(text, attribute.second.At(next++)); });
  }
  return text + "},";
}

// The edges are doubles, unless one is an integer that no double holds. Then all whole ones that
// fit 64 bits are integers.
std::string EdgesArray(const std::vector<ExactNumber>& edges) {
  const bool needs_integers =
      std::ranges::any_of(edges, [](auto edge) { return RemainderOf(edge) != 0; });
  std::string text = "[";
  for (const ExactNumber edge : edges) {
    if (needs_integers && edge == std::trunc(edge) && std::fabs(edge) < 0x1p64) {
      absl::StrAppendFormat(&text, "%.0f", edge);
    } else {
      AppendJsonNumber(text, edge);
    }
    text += ',';
  }
  text.back() = ']';
  return text;
}

// Ends the object that `text` starts, with `results` and then `fields`. Results are streamed: as
// Json they would take many times their own memory.
void PrintJson(Json fields, const NamedResults& results = {}, std::string text = "{") {
  for (const auto& [name, result] : results) {
    if (!result.file.empty()) {
      fields["files"][name] = result.file;
      continue;
    }
    const Tensor& tensor = result.tensor;
    text += '"' + name + "\":";
    VisitDataType(tensor.spec.dtype, [&]<typename T>(T /*zero*/) {
      const T* next = tensor.As<T>().data();
      AppendJsonArray(text, tensor.spec.shape, [&] { AppendJsonNumber(text, *next++); });
    });
    text += ',';
  }
  text += Dump(fields).substr(1) + '\n';
  Emit(text);
}

Json ToJson(const Timing& timing) {
  const Execution& execution = timing.execution;
  return {{"device", execution.device},
          {"queue_seconds", execution.queue_seconds},
          {"copy_in_seconds", execution.copy_in_seconds},
          {"compute_seconds", execution.compute_seconds},
          {"copy_out_seconds", execution.copy_out_seconds},
          {"call_seconds", timing.seconds}};
}

// Ends the object that `text` starts.
void PrintSearch(const SearchReport& report, const Shape& shape, const NamedResults& results,
                 std::string text) {
  if (report.own_rows) {
    int64_t next = 0;
    text += R"("query_ids":)";
    AppendJsonArray(text, Shape{report.own_rows->total},
                    [&] { AppendJsonCell(text, report.QueryAt(next++)); });
    text += ',';
  }
  PrintJson({{"shape", shape},
             {"algorithm", Spelling(report.algorithm)},
             {"generation", report.generation},
             {"execution", ToJson(report.timing)}},
            results, std::move(text));
}

Json ToJson(const IndexInfo& index) {
  if (!index.error.empty()) return {{"name", index.name}, {"error", index.error}};
  Json attribute_types = Json::object();
  for (const auto& [name, type] : index.attribute_types) {
    attribute_types[name] = std::string(TypeWord(type));
  }
  return {{"name", index.name},
          {"generation", index.generation},
          {"dtype", absl::StrCat(NameOf(index.points.dtype))},
          {"rows", index.points.shape[0]},
          {"dimensions", index.points.shape[1]},
          {"metric", Spelling(index.options.metric)},
          {"p", index.options.p ? Json(*index.options.p) : Json()},
          {"degrees", index.options.degrees},
          {"box", index.options.box},
          {"algorithm", Spelling(index.options.algorithm)},
          {"splitting", Spelling(index.options.splitting)},
          {"leaf_size", index.options.leaf_size},
          {"tree_depth", index.options.tree_depth},
          {"spread", index.options.spread},
          {"has_ids", index.has_ids},
          {"has_string_ids", index.has_string_ids},
          {"columns", index.columns},
          {"attribute_types", attribute_types}};
}

class JsonReporter final : public Reporter {
 public:
  void Histogram(const HistogramReport& report) const override {
    Json fields = {{"below", report.below}, {"above", report.above}, {"nan", report.nan}};
    if (!report.labels.empty()) fields["labels"] = report.labels;
    fields["shape"] = report.counts.tensor.spec.shape;
    fields["execution"] = ToJson(report.timing);
    PrintJson(fields, {{"counts", report.counts}}, R"({"edges":)" + EdgesArray(report.edges) + ',');
  }

  void Histogramdd(const HistogramddReport& report) const override {
    std::string edges = R"({"edges":[)";
    for (const auto& of_coordinate : report.edges) edges += EdgesArray(of_coordinate) + ',';
    edges.back() = ']';
    PrintJson({{"outside", report.outside},
               {"shape", report.counts.tensor.spec.shape},
               {"execution", ToJson(report.timing)}},
              {{"counts", report.counts}}, edges + ',');
  }

  void Values(const std::string& field, const Saved& result, const Timing& timing) const override {
    PrintJson({{"dtype", absl::StrCat(NameOf(result.tensor.spec.dtype))},
               {"shape", result.tensor.spec.shape},
               {"execution", ToJson(timing)}},
              {{field, result}});
  }

  void Neighbours(const NeighboursReport& report) const override {
    const auto id_at = [&](int64_t i) { return report.HasNeighbour(i) ? report.IdAt(i) : Cell(); };
    const bool has_labels = (report.ids || !report.attributes.empty()) && !report.wrote_table;
    const Shape& shape = report.indices.tensor.spec.shape;
    NamedResults results = {{"indices", report.indices}, {"distances", report.distances}};
    if (report.offsets) results.emplace_back("offsets", *report.offsets);
    PrintSearch(report, shape, results,
                has_labels ? StartWithLabels(shape, id_at, report.attributes) : "{");
  }

  void Counts(const CountsReport& report) const override {
    PrintSearch(report, report.counts.tensor.spec.shape, {{"counts", report.counts}}, "{");
  }

  void Matches(const MatchReport& report) const override {
    Json fields = {{"left_rows", report.left_rows},
                   {"matched_rows", report.matched_rows},
                   {"pairs", report.pairs},
                   {"execution", ToJson(report.timing)}};
    if (!report.file.empty()) fields["files"]["matches"] = report.file;
    std::string text = "{";
    for (size_t i = 0; i < report.names.size() && report.file.empty(); ++i) {
      int64_t next = 0;
      text += Dump(report.names[i]) + ':';
      AppendJsonArray(text, Shape{report.lines()},
                      [&] { AppendJsonCell(text, report.At(next++, i)); });
      text += ',';
    }
    PrintJson(fields, {}, std::move(text));
  }

  void IndexCreated(const IndexInfo& index, const Timing& timing) const override {
    PrintJson({{"index", ToJson(index)}, {"execution", ToJson(timing)}});
  }

  void IndexDeleted(const std::string& name) const override { PrintJson({{"deleted", name}}); }

  void IndexDetails(const IndexInfo& index) const override {
    Json fields = ToJson(index);
    fields["disk_bytes"] = index.disk_bytes;
    fields["host_bytes"] = index.host_bytes;
    fields["segments"] = index.segments;
    fields["dead_rows"] = index.dead_rows;
    fields["residences"] = Json::array();
    for (const Residence& residence : index.residences) {
      fields["residences"].push_back({{"device", residence.device},
                                      {"searchable_rows", residence.searchable_rows},
                                      {"full_rows", residence.full_rows},
                                      {"bytes", residence.bytes}});
    }
    PrintJson({{"index", fields}});
  }

  void RowsChanged(const ChangeReport& report) const override {
    Json fields = {{"index", ToJson(report.result.index)}};
    fields[report.written_rows ? "replaced_rows" : "deleted_rows"] = report.result.removed_rows;
    if (report.written_rows) fields["first_number"] = report.result.first_number;
    PrintJson(fields);
  }

  void Rows(const FoundRows& got) const override {
    const auto id_at = [&](int64_t row) { return got.rows.IdAt(row); };
    PrintJson({{"found", got.found}, {"generation", got.generation}},
              {{"points", {got.rows.points}}},
              StartWithLabels({std::ssize(got.found)}, id_at, got.rows.attributes));
  }

  void Exported(const ExportReport& report) const override {
    PrintJson({{"index", ToJson(report.index)},
               {"file", report.file},
               {"rows", report.rows},
               {"create_flags", report.create_flags}});
  }

  void Indexes(const std::vector<IndexInfo>& indexes,
               const std::string& /*prefix*/) const override {
    Json list = Json::array();
    for (const IndexInfo& index : indexes) list.push_back(ToJson(index));
    PrintJson({{"indexes", list}});
  }

  void Devices(const std::vector<DeviceInfo>& devices) const override {
    Json list = Json::array();
    for (const DeviceInfo& device : devices) {
      list.push_back({{"id", device.id},
                      {"name", device.name},
                      {"type", device.type},
                      {"memory_bytes", device.memory_bytes},
                      {"budget_bytes", device.budget_bytes},
                      {"used_bytes", device.used_bytes}});
    }
    PrintJson({{"devices", list}});
  }

  void Health(const std::string& server, const absl::Status& status) const override {
    Json fields = {{"serving", status.ok()}, {"server", server}};
    if (!status.ok()) fields["error"] = absl::StrCat(status.message());
    PrintJson(fields);
  }
};

}  // namespace

std::unique_ptr<Reporter> MakeJsonReporter() { return std::make_unique<JsonReporter>(); }

}  // namespace clserve::cli
