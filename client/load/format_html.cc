#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/load/chart.h"
#include "client/load/format.h"

namespace clserve::load {
namespace {

constexpr char kPageHead[] = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>clserve-load report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.6em; margin: 0; }
h2 { font-size: 1.1em; margin: 1.6em 0 0.5em; }
figure { display: inline-block; margin: 0 1em 0 0; max-width: 100%; }
svg { max-width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25em 0.7em; text-align: right; border-bottom: 1px solid #ddd; white-space: pre; }
tr > :first-child { text-align: left; padding-left: 0; }
.passed { color: #007a55; }
.failed { color: #c02b00; }
</style>
)";

std::string EscapeHtml(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string HtmlTable(const Table& table) {
  std::string html = "<table>\n";
  for (const auto& row : table) {
    const char* tag = &row == table.data() ? "th" : "td";
    html += "<tr>";
    for (const std::string& cell : row) {
      absl::StrAppend(&html, "<", tag, ">", EscapeHtml(cell), "</", tag, ">");
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

// The line runs from the lightest load to the heaviest, so it bends back if throughput collapses.
std::string ThroughputChart(const Report& report) {
  std::vector<const Measurement*> runs;
  double highest = 0;
  for (const Measurement& run : report.runs) {
    if (run.total.latency.count() > 0) runs.push_back(&run);
    highest = std::max(highest, run.Throughput());
  }
  std::ranges::sort(runs, {}, [](const Measurement* run) {
    return std::pair(run->load.concurrency,
                     run->load.rate.value_or(std::numeric_limits<double>::infinity()));
  });
  std::vector<ChartLine> series;
  for (const double percent : {50.0, 99.0, 99.9}) {
    ChartLine& line = series.emplace_back(ChartLine{absl::StrCat("p", percent)});
    for (const Measurement* run : runs) {
      line.points.push_back({run->Throughput(), run->total.latency.Percentile(percent)});
    }
  }
  return DrawLatencyChart(series, TicksFromZero(highest), "answers a second");
}

// The x axis is logarithmic in the tail: 90, 99 and 99.9 are equally far apart.
std::string PercentileChart(const Measurement& run) {
  const auto nines = [](double percent) { return 2 - std::log10(100 - percent); };
  ChartLine line{FormatLoad(run.load)};
  for (const double percent : {0., 25., 50., 75., 90., 95., 98., 99., 99.5, 99.8, 99.9, 99.99}) {
    const bool enough_samples = run.total.latency.count() * (100 - percent) >= 99.99;
    if (enough_samples)
      line.points.push_back({nines(percent), run.total.latency.Percentile(percent)});
  }
  std::vector<Tick> ticks;
  for (const double percent : {0.0, 50.0, 90.0, 99.0, 99.9, 99.99}) {
    ticks.push_back({nines(percent), absl::StrCat(percent)});
  }
  return DrawLatencyChart({line}, ticks, "percentile");
}

}  // namespace

std::string FormatHtml(const Report& report) {
  const char* verdict = report.failures.empty() ? "passed" : "failed";
  std::string html =
      absl::StrCat(kPageHead, R"(<h1>Load test <span class=")", verdict, R"(">)", verdict,
                   "</span></h1>\n<p>", EscapeHtml(report.title), "</p>\n<ul>\n");
  for (const std::string& remark : Remarks(report)) {
    absl::StrAppend(&html, "<li>", EscapeHtml(remark), "</li>\n");
  }
  absl::StrAppend(&html, "</ul>\n<figure><h2>Latency against throughput</h2>",
                  ThroughputChart(report), "</figure><figure><h2>Latency by percentile</h2>",
                  PercentileChart(report.runs[report.headline]), "</figure>\n");
  absl::StrAppend(&html, "<h2>At the client</h2>\n", HtmlTable(ClientTable(report)),
                  "<h2>In the server</h2>\n", HtmlTable(ServerTable(report)), "</html>\n");
  return html;
}

}  // namespace clserve::load
