#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "client/load/experiment.h"
#include "client/load/format.h"
#include "client/program/disk.h"
#include "client/program/flags.h"
#include "common/process_tuning.h"

namespace clserve::load {
namespace {

constexpr int kTestFailed = 1;
constexpr int kCannotRun = 2;
constexpr char kClearLine[] = "\r\x1b[K";

constexpr char kExamples[] = R"(Examples:
  clserve-load --op histogram --shape 1080,1920 --concurrency 8 --duration 5s
  clserve-load --op histogram=3,knn=1 --rate 500 --poisson --max-p99 20ms
  clserve-load --op pipeline --data resident --concurrency 1,2,4,8,16 --html report.html
  clserve-load --op knn --points 1000000,128 --queries 1 --find-rate --max-p99 5ms
  clserve-load --op knn=20,upsert=2,remove=1 --filter 0.1 --rows 100
  clserve-load --op upload --shape 1073741824 --data stream --concurrency 1

Exit status: 0 passed, 1 a wrong answer or a broken threshold, 2 the test could not run.)";

struct Outputs {
  bool json = false;
  std::string csv;
  std::string html;
};

std::atomic<bool> interrupted = false;

absl::StatusOr<Seconds> ParseSeconds(const std::string& text) {
  absl::Duration duration;
  if (absl::ParseDuration(text, &duration) && duration >= absl::ZeroDuration()) {
    return Seconds(absl::ToDoubleSeconds(duration));
  }
  return Invalid(Quoted(text), " is not a duration such as 250ms, 5s or 10m");
}

CLI::Option* AddDuration(CLI::App& app, const std::string& flag, auto& target, const char* help) {
  return AddParsed(app, flag, "DURATION", target, ParseSeconds, help);
}

void AddTensor(CLI::App& app, const char* shape_flag, const char* type_flag, TensorSpec& spec,
               const char* help) {
  app.add_option(shape_flag, spec.shape, help)
      ->delimiter(',')
      ->default_str(absl::StrJoin(spec.shape, ","));
  std::map<DataType, std::string> names;
  for (const DataType type : kAllDataTypes) names.emplace(type, NameOf(type));
  AddChoice(app, type_flag, spec.dtype, "Their type", names);
}

std::vector<WeightedOperation> ParseMix(const std::vector<std::string>& entries) {
  std::vector<WeightedOperation> mix;
  for (const std::string& entry : entries) {
    const std::vector<std::string> parts = absl::StrSplit(entry, absl::MaxSplits('=', 1));
    mix.push_back({parts[0]});
    if (parts.size() == 2 && !absl::SimpleAtod(parts[1], &mix.back().weight)) {
      throw CLI::ValidationError("--op", "the weight in '" + entry + "' is not a number");
    }
  }
  return mix;
}

void AddWorkloadFlags(CLI::App& app, WorkloadOptions& workload) {
  app.option_defaults()->group("Requests");
  app.add_option_function<std::vector<std::string>>(
         "--op", [&](const auto& entries) { workload.mix = ParseMix(entries); },
         absl::StrJoin(kOperationNames, ", ") + ", or a mix such as histogram=3,knn=1")
      ->delimiter(',')
      ->default_str(workload.mix[0].name);
  AddChoice(app, "--data", workload.data, "How inputs reach the server", kDataNames);
  app.add_flag("--keep", workload.keep, "Leave results on the server");
  app.add_option("--device", workload.device, "A device selector");
  AddTensor(app, "--shape", "--dtype", workload.input, "The inputs of all but knn");
  app.add_option("--bins", workload.bins, "Of a histogram; by default the server's");
  app.add_option("--check", workload.check, "The share of answers compared with a reference")
      ->capture_default_str();
  app.add_option("--seed", workload.seed, "Of the inputs, the mix and the arrivals")
      ->capture_default_str();
  AddDuration(app, "--timeout", workload.timeout, "For each request, from when it is due")
      ->default_str("10s");

  app.option_defaults()->group("k-NN");
  AddTensor(app, "--points", "--points-dtype", workload.points, "The index's ROWS,DIMENSIONS");
  app.add_option("--queries", workload.queries, "In each request")->capture_default_str();
  app.add_option("-k", workload.k, "Neighbours of each query")->capture_default_str();
  AddChoice(app, "--metric", workload.index_options.metric, "The distance");
  AddChoice(app, "--algorithm", workload.index_options.algorithm, "The search");
  app.add_option("--index", workload.index_name,
                 "Store the index under this new name during the test, for all replicas to see");
  app.add_option("--filter", workload.filter,
                 "Search with a where that keeps this share of the rows");
  app.add_option("--rows", workload.rows, "In each upsert, remove or get")->capture_default_str();
}

void AddLoadFlags(CLI::App& app, LoadTestOptions& options) {
  app.option_defaults()->group("Load");
  app.add_option("--concurrency", options.concurrencies,
                 "Workers: 8, or 64 at a rate. A list is a sweep")
      ->delimiter(',');
  app.add_option("--rate", options.rates,
                 "Requests a second, whatever the server does. A list is a sweep")
      ->delimiter(',');
  app.add_flag("--poisson", options.poisson, "Space those requests at random");
  app.add_flag("--find-rate", options.find_rate, "Search for the highest rate within --max-p99");
  AddDuration(app, "--duration", options.duration, "Of each run")->default_str("10s");
  AddDuration(app, "--warm-up", options.warm_up, "Before each run")->default_str("1s");
  app.add_flag("--connection-per-worker", options.connection_per_worker,
               "Make each worker a client of its own");
  app.add_option("--servers", options.servers, "In place of --server: deal the workers among these")
      ->delimiter(',');

  app.option_defaults()->group("Thresholds");
  AddDuration(app, "--max-p99", options.thresholds.max_p99, "Of the latency");
  app.add_option("--min-throughput", options.thresholds.min_throughput, "Answers a second");
  app.add_option("--max-error-rate", options.thresholds.max_error_rate, "From 0 to 1");
}

// Found out before the test, not after it.
std::string WhyUnwritable(const std::string& path) {
  const absl::Status status = CheckWritable(path);
  return status.ok() ? "" : absl::StrCat("cannot write ", status.message());
}

void AddOutputFlags(CLI::App& app, Outputs& outputs) {
  app.option_defaults()->group("Output");
  app.add_flag("--json", outputs.json, "Print JSON in place of tables");
  app.add_option("--csv", outputs.csv, "Write a row for each run to this file")
      ->check(WhyUnwritable);
  app.add_option("--html", outputs.html, "Write a report with charts to this file")
      ->check(WhyUnwritable);
}

bool SaveReport(const std::string& path, std::string text) {
  if (path.empty()) return true;
  const absl::Status status = WriteFiles({{path, {Bytes::Own(std::move(text))}}});
  if (!status.ok()) std::cerr << "clserve-load: cannot write " << status.message() << '\n';
  return status.ok();
}

// The first signal ends the test with a report, and the second the program.
void CatchInterrupts() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int Main(int argc, char** argv) {
  LoadTestOptions options;
  Outputs outputs;
  CLI::App app("Puts clserve under load, times it, and checks its answers.", "clserve-load");
  app.set_version_flag("--version", CLSERVE_VERSION);
  app.footer(kExamples);
  AddWorkloadFlags(app, options.workload);
  AddLoadFlags(app, options);
  AddOutputFlags(app, outputs);
  AddClientFlags(app, options.client);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kCannotRun;
  }

  TuneProcessForTraffic();
  CatchInterrupts();
  Observer observer{.stop = &interrupted};
  if (isatty(STDERR_FILENO) != 0) {
    observer.on_progress = [](const Measurement& so_far, bool warming_up) {
      std::cerr << kClearLine + FormatProgress(so_far, warming_up);
    };
  }
  const absl::StatusOr<Report> report = RunLoadTest(options, observer);
  if (observer.on_progress) std::cerr << kClearLine;
  if (!report.ok()) {
    std::cerr << "clserve-load: " << report.status() << '\n';
    return kCannotRun;
  }
  std::cout << (outputs.json ? FormatJson(*report) : FormatText(*report)) << std::flush;
  const bool saved_csv = SaveReport(outputs.csv, FormatCsv(*report));
  const bool saved_html = SaveReport(outputs.html, FormatHtml(*report));
  if (!saved_csv || !saved_html || !std::cout) return kCannotRun;
  return report->failures.empty() ? 0 : kTestFailed;
}

}  // namespace
}  // namespace clserve::load

int main(int argc, char** argv) {
  try {
    return clserve::load::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "clserve-load: " << error.what() << '\n';
    return clserve::load::kCannotRun;
  }
}
