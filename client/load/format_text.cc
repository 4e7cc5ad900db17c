#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/load/format.h"

namespace clserve::load {
namespace {

using Cells = std::vector<std::string>;

Table Tabulate(const Report& report, Cells headings,
               const std::function<Cells(const Measurement&, const Tally&)>& cells) {
  Table table = {std::move(headings)};
  const auto add = [&](std::string label, Cells row) {
    row.insert(row.begin(), std::move(label));
    table.push_back(std::move(row));
  };
  for (const Measurement& run : report.runs) {
    add(FormatLoad(run.load), cells(run, run.total));
    if (run.by_operation.size() == 1) continue;
    for (const auto& [name, tally] : run.by_operation) add("  " + name, cells(run, tally));
  }
  return table;
}

}  // namespace

std::string FormatNumber(double value) {
  if (value == 0) return "0";
  const int decimals =
      std::clamp(2 - static_cast<int>(std::floor(std::log10(std::abs(value)))), 0, 4);
  return absl::StrFormat("%.*f", decimals, value);
}

std::string FormatLoad(const Load& load) {
  return absl::StrCat(load.rate ? FormatNumber(*load.rate) + "/s, " : "",
                      load.poisson ? "Poisson, " : "", Counted(load.concurrency, "worker"));
}

Table ClientTable(const Report& report) {
  return Tabulate(report,
                  {"load", "requests", "errors", "wrong", "answers/s", "GB/s", "p50 ms", "p90 ms",
                   "p99 ms", "p99.9 ms", "max ms"},
                  [](const Measurement& run, const Tally& tally) {
                    Cells row = {absl::StrCat(tally.requests()), absl::StrCat(tally.errors),
                                 absl::StrCat(tally.wrong, " of ", tally.checked),
                                 FormatNumber(run.PerSecond(tally.answers)),
                                 FormatNumber(run.PerSecond(tally.bytes) / 1e9)};
                    for (const double percent : {50.0, 90.0, 99.0, 99.9, 100.0}) {
                      row.push_back(FormatNumber(tally.latency.Percentile(percent)));
                    }
                    return row;
                  });
}

Table ServerTable(const Report& report) {
  return Tabulate(report, {"mean ms", "whole call", "queue", "copy in", "compute", "copy out"},
                  [](const Measurement& /*run*/, const Tally& tally) {
                    Cells row = {FormatNumber(tally.latency.Mean())};
                    for (const auto part : {&Tally::queue_seconds, &Tally::copy_in_seconds,
                                            &Tally::compute_seconds, &Tally::copy_out_seconds}) {
                      row.push_back(FormatNumber(tally.MeanMilliseconds(part)));
                    }
                    return row;
                  });
}

std::vector<std::string> Remarks(const Report& report) {
  std::vector<std::string> lines;
  const Measurement& headline = report.runs[report.headline];
  if (headline.total.queries > 0) {
    lines.push_back(absl::StrCat(FormatLoad(headline.load), ": ",
                                 FormatNumber(headline.PerSecond(headline.total.queries)),
                                 " k-NN queries/s"));
  }
  for (const Measurement& run : report.runs) {
    for (const auto& [code, error] : run.total.errors_by_code) {
      lines.push_back(absl::StrCat(FormatLoad(run.load), ": ", error.count, " ", code,
                                   ", such as: ", error.message));
    }
  }
  if (report.found_rate) {
    lines.push_back("Highest rate within the thresholds: " + FormatNumber(*report.found_rate) +
                    "/s");
  }
  for (const std::string& failure : report.failures) lines.push_back("FAILED: " + failure);
  return lines;
}

std::string FormatProgress(const Measurement& so_far, bool warming_up) {
  const Tally& total = so_far.total;
  return absl::StrFormat("%s%s  %.0f s  %s/s  p99 %s ms  %d errors  %d wrong",
                         warming_up ? "warm-up: " : "", FormatLoad(so_far.load), so_far.seconds,
                         FormatNumber(so_far.Throughput()),
                         FormatNumber(total.latency.Percentile(99)), total.errors, total.wrong);
}

std::string FormatText(const Report& report) {
  std::string text = Printable(report.title) + '\n';
  for (const Table& table : {ClientTable(report), ServerTable(report)}) {
    absl::StrAppend(&text, "\n", absl::StrJoin(InColumns(table, "<>"), "\n"), "\n");
  }
  const std::vector<std::string> remarks = Remarks(report);
  if (!remarks.empty()) text += '\n';
  for (const std::string& remark : remarks) text += Printable(remark) + '\n';
  return text;
}

}  // namespace clserve::load
