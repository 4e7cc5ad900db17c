// JSON and CSV, which have the same fields.
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "client/load/format.h"

namespace clserve::load {
namespace {

using Json = nlohmann::ordered_json;

// Numbers, and objects of numbers.
Json FiguresOf(const Measurement& run, const Tally& tally) {
  const LatencyHistogram& latency = tally.latency;
  return {{"requests", tally.requests()},
          {"errors", tally.errors},
          {"wrong", tally.wrong},
          {"checked", tally.checked},
          {"throughput", run.PerSecond(tally.answers)},
          {"gigabytes_per_second", run.PerSecond(tally.bytes) / 1e9},
          {"queries_per_second", run.PerSecond(tally.queries)},
          {"batch_size", tally.answers == 0 ? 0 : tally.batch_sizes / tally.answers},
          {"latency_ms",
           {{"mean", latency.Mean()},
            {"p50", latency.Percentile(50)},
            {"p90", latency.Percentile(90)},
            {"p99", latency.Percentile(99)},
            {"p999", latency.Percentile(99.9)},
            {"max", latency.Max()}}},
          {"server_ms",
           {{"queue", tally.MeanMilliseconds(&Tally::queue_seconds)},
            {"copy_in", tally.MeanMilliseconds(&Tally::copy_in_seconds)},
            {"compute", tally.MeanMilliseconds(&Tally::compute_seconds)},
            {"copy_out", tally.MeanMilliseconds(&Tally::copy_out_seconds)}}}};
}

Json NumberOrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json LevelOf(const Measurement& run) {
  return {{"concurrency", run.load.concurrency},
          {"rate", NumberOrNull(run.load.rate)},
          {"poisson", run.load.poisson},
          {"seconds", run.seconds}};
}

Json DescribeRun(const Measurement& run) {
  Json json = FiguresOf(run, run.total);
  json.update(LevelOf(run));
  json["errors_by_code"] = Json::object();
  for (const auto& [code, error] : run.total.errors_by_code) {
    json["errors_by_code"][code] = error.count;
  }
  for (const auto& [name, tally] : run.by_operation) {
    json["operations"][name] = FiguresOf(run, tally);
  }
  return json;
}

// No cell needs quotes: all are numbers but the operation's name, which is one of a few words.
void AppendCsvRow(const Measurement& run, const std::string& operation, const Tally& tally,
                  std::string& csv) {
  Json row = LevelOf(run);
  row.update(FiguresOf(run, tally));
  std::vector<std::string> headings = {"operation"};
  std::vector<std::string> cells = {operation};
  const Json flat = row.flatten();
  for (const auto& [path, value] : flat.items()) {
    std::string& heading = headings.emplace_back(path.substr(1));
    std::ranges::replace(heading, '/', '_');
    cells.push_back(value.is_null() ? "" : value.dump());
  }
  if (csv.empty()) csv = absl::StrJoin(headings, ",") + '\n';
  csv += absl::StrJoin(cells, ",") + '\n';
}

}  // namespace

std::string FormatJson(const Report& report) {
  Json json = DescribeRun(report.runs[report.headline]);
  json["title"] = report.title;
  json["found_rate"] = NumberOrNull(report.found_rate);
  json["passed"] = report.failures.empty();
  json["failures"] = report.failures;
  int64_t wrong = 0;
  for (const Measurement& run : report.runs) {
    json["runs"].push_back(DescribeRun(run));
    wrong += run.total.wrong;
  }
  json["wrong"] = wrong;
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string FormatCsv(const Report& report) {
  std::string csv;
  for (const Measurement& run : report.runs) {
    if (run.by_operation.size() > 1) AppendCsvRow(run, "all", run.total, csv);
    for (const auto& [name, tally] : run.by_operation) AppendCsvRow(run, name, tally, csv);
  }
  return csv;
}

}  // namespace clserve::load
