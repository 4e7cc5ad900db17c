#include "client/load/experiment.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/load/format.h"
#include "client/load/row_operations.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::load {
namespace {

// At a rate, the workers only bound how many requests are in flight.
constexpr int kDefaultConcurrency = 8;
constexpr int kDefaultConcurrencyAtRate = 64;
constexpr int kMaxConcurrency = 4096;
constexpr double kMaxRate = 1e7;
constexpr double kMaxSeconds = 30 * 24 * 3600;
// Halvings of the interval from 0 to a little more than the closed-loop throughput.
constexpr int kSearchSteps = 7;
constexpr double kSearchHeadroom = 1.1;

absl::Status CheckRange(absl::string_view flag, double value, double low, double high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Invalid(flag, " is ", value, "; it must be from ", low, " to ", high);
}

// A test holds several tensors of an input's size: the inputs, the answer and the right answer.
absl::Status CheckInput(const TensorSpec& spec, absl::string_view flag) {
  RETURN_IF_ERROR(spec.Validate(flag));
  const size_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4;
  if (spec.bytes() <= limit) return absl::OkStatus();
  return Invalid(flag, " makes ", spec.ToString(), ", or ", FormatBytes(spec.bytes()),
                 "; at most a quarter of this machine's memory, ", FormatBytes(limit),
                 ", is accepted");
}

absl::Status CheckWorkload(const WorkloadOptions& workload) {
  if (workload.mix.empty()) return Invalid("--op is empty");
  std::set<std::string> seen;
  for (const auto& [name, weight] : workload.mix) {
    if (std::ranges::count(kOperationNames, name) == 0) {
      return Invalid("--op has '", name, "'; use ", absl::StrJoin(kOperationNames, ", "));
    }
    if (!seen.insert(name).second) return Invalid("--op has '", name, "' twice");
    RETURN_IF_ERROR(CheckRange("the weight of " + name, weight, 1e-9, 1e9));
  }
  if (workload.points.rank() != 2) {
    return Invalid("--points is ", FormatShape(workload.points.shape), "; give ROWS,DIMENSIONS");
  }
  RETURN_IF_ERROR(CheckInput(workload.input, "--shape"));
  RETURN_IF_ERROR(CheckInput(workload.points, "--points"));
  RETURN_IF_ERROR(CheckRange("--queries", workload.queries, 1, 1e12));
  RETURN_IF_ERROR(CheckInput({workload.points.dtype, {workload.queries, workload.points.shape[1]}},
                             "--queries"));
  RETURN_IF_ERROR(CheckRange("--check", workload.check, 0, 1));
  return CheckRange("--timeout, in seconds,", workload.timeout.count(), 1e-6, kMaxSeconds);
}

std::string Describe(const std::string& operation, const WorkloadOptions& workload) {
  if (IsAboutRows(operation)) return absl::StrCat(operation, " of ", Counted(workload.rows, "row"));
  if (operation != "knn") return absl::StrCat(operation, " of ", workload.input.ToString());
  return absl::StrCat(
      "knn of ", workload.queries, " queries in ", workload.points.ToString(),
      workload.filter ? absl::StrCat(" filtered to ", 100 * *workload.filter, "%") : "",
      ", k = ", workload.k);
}

absl::Status CheckChangingIndex(const LoadTestOptions& options) {
  const WorkloadOptions& workload = options.workload;
  if (!NeedsIndexModel(workload)) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRange("--filter", workload.filter.value_or(1), 0, 1));
  RETURN_IF_ERROR(CheckRange("--rows", workload.rows, 1, workload.points.shape[0]));
  if (options.servers.size() < 2 || !workload.index_name.empty()) return absl::OkStatus();
  return Invalid("with --servers, --filter and the operations on rows need --index");
}

absl::Status CheckLevels(const LoadTestOptions& options, const std::vector<int>& concurrencies) {
  for (const int concurrency : concurrencies) {
    RETURN_IF_ERROR(CheckRange("--concurrency", concurrency, 1, kMaxConcurrency));
    if (concurrency < std::ssize(options.servers)) {
      return Invalid("--concurrency is ", concurrency, "; each of the ", options.servers.size(),
                     " servers needs a worker");
    }
  }
  for (const double rate : options.rates)
    RETURN_IF_ERROR(CheckRange("--rate", rate, 1e-3, kMaxRate));
  RETURN_IF_ERROR(
      CheckRange("--duration, in seconds,", options.duration.count(), 1e-3, kMaxSeconds));
  RETURN_IF_ERROR(CheckRange("--warm-up, in seconds,", options.warm_up.count(), 0, kMaxSeconds));
  const Thresholds& limits = options.thresholds;
  RETURN_IF_ERROR(CheckRange("--max-error-rate", limits.max_error_rate.value_or(0), 0, 1));
  RETURN_IF_ERROR(CheckRange("--min-throughput", limits.min_throughput.value_or(0), 0, kMaxRate));
  if (options.find_rate &&
      (!limits.max_p99 || !options.rates.empty() || concurrencies.size() > 1)) {
    return Invalid(
        "--find-rate needs --max-p99, and takes no --rate and one --concurrency at most");
  }
  if (options.poisson && options.rates.empty() && !options.find_rate) {
    return Invalid("--poisson needs --rate or --find-rate");
  }
  return absl::OkStatus();
}

std::string TitleOf(const LoadTestOptions& options) {
  const WorkloadOptions& workload = options.workload;
  std::vector<std::string> parts;
  for (const auto& [name, weight] : workload.mix) {
    parts.push_back(Describe(name, workload));
    if (workload.mix.size() > 1) absl::StrAppend(&parts.back(), " (weight ", weight, ")");
  }
  return absl::StrCat(
      absl::StrJoin(parts, " + "), "; data: ", kDataNames.at(workload.data),
      workload.keep ? ", results kept" : "", "; server: ",
      options.servers.empty() ? options.client.server : absl::StrJoin(options.servers, ", "));
}

std::vector<std::string> BrokenThresholds(const Measurement& run, const Thresholds& limits) {
  const Tally& total = run.total;
  std::vector<std::string> broken;
  if (total.answers == 0) broken.emplace_back("no request was answered");
  const double p99 = total.latency.Percentile(99);
  if (limits.max_p99 && p99 > limits.max_p99->count() * 1e3) {
    broken.push_back(absl::StrCat("p99 is ", FormatNumber(p99), " ms, above ",
                                  limits.max_p99->count() * 1e3, " ms"));
  }
  if (limits.min_throughput && run.Throughput() < *limits.min_throughput) {
    broken.push_back(absl::StrCat("throughput is ", FormatNumber(run.Throughput()), "/s, below ",
                                  *limits.min_throughput, "/s"));
  }
  if (limits.max_error_rate && total.errors > *limits.max_error_rate * total.requests()) {
    broken.push_back(absl::StrCat(total.errors, " of ", total.requests(),
                                  " requests failed, above a rate of ", *limits.max_error_rate));
  }
  return broken;
}

class Experiment {
 public:
  Experiment(const LoadTestOptions& options, const Workload& workload, const Observer& observer)
      : options_(options), observer_(observer), generator_(workload, observer) {}

  void Sweep(const std::vector<int>& concurrencies) {
    std::vector<std::optional<double>> rates(options_.rates.begin(), options_.rates.end());
    if (rates.empty()) rates.emplace_back();
    for (const int concurrency : concurrencies) {
      for (const std::optional<double> rate : rates) {
        const Measurement& run = Measure(concurrency, rate);
        Judge(run);
        if (run.Throughput() > report_.runs[report_.headline].Throughput()) MakeHeadline();
        if (observer_.stopped()) return;
      }
    }
  }

  void FindRate(int concurrency) {
    // A rate is not sustained by refusing requests, and throughput is judged only at the end.
    const Thresholds limits{.max_p99 = options_.thresholds.max_p99,
                            .max_error_rate = options_.thresholds.max_error_rate.value_or(0)};
    double low = 0;
    double high = Measure(concurrency, std::nullopt).Throughput() * kSearchHeadroom;
    for (int step = 0; step < kSearchSteps && high > 0 && !observer_.stopped(); ++step) {
      const double rate = (low + high) / 2;
      if (BrokenThresholds(Measure(concurrency, rate), limits).empty() && !observer_.stopped()) {
        report_.found_rate = low = rate;
        MakeHeadline();
      } else {
        high = rate;
      }
    }
    if (!report_.found_rate) {
      MakeHeadline();
      report_.failures.emplace_back("no rate met the thresholds");
    }
    Judge(report_.runs[report_.headline]);
  }

  Report TakeReport() {
    report_.title = TitleOf(options_);
    if (observer_.stopped()) report_.failures.emplace_back("interrupted");
    return std::move(report_);
  }

 private:
  const Measurement& Measure(int concurrency, std::optional<double> rate) {
    const Load load{concurrency, rate, options_.poisson && rate};
    const Measurement& run =
        report_.runs.emplace_back(generator_.Measure(load, options_.warm_up, options_.duration));
    if (run.total.wrong > 0) {
      Fail(run, absl::StrCat(run.total.wrong, " of ", run.total.checked,
                             " checked answers were wrong, such as ", run.total.mistake));
    }
    return run;
  }

  void MakeHeadline() { report_.headline = report_.runs.size() - 1; }

  void Judge(const Measurement& run) {
    for (const std::string& broken : BrokenThresholds(run, options_.thresholds)) Fail(run, broken);
  }

  void Fail(const Measurement& run, const std::string& why) {
    report_.failures.push_back(absl::StrCat(FormatLoad(run.load), ": ", why));
  }

  const LoadTestOptions& options_;
  const Observer& observer_;
  Generator generator_;
  Report report_;
};

}  // namespace

absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const Observer& observer) {
  std::vector<int> concurrencies = options.concurrencies;
  if (concurrencies.empty()) {
    const bool at_rate = options.find_rate || !options.rates.empty();
    concurrencies = {at_rate ? kDefaultConcurrencyAtRate : kDefaultConcurrency};
  }
  RETURN_IF_ERROR(CheckWorkload(options.workload));
  RETURN_IF_ERROR(CheckChangingIndex(options));
  RETURN_IF_ERROR(CheckLevels(options, concurrencies));
  ASSIGN_OR_RETURN(const auto workload, Workload::Create(options, std::ranges::max(concurrencies)));
  Experiment experiment(options, *workload, observer);
  if (options.find_rate) {
    experiment.FindRate(concurrencies[0]);
  } else {
    experiment.Sweep(concurrencies);
  }
  return experiment.TakeReport();
}

}  // namespace clserve::load
