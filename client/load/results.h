#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/load/latency.h"
#include "client/load/options.h"

namespace clserve::load {

struct ErrorCount {
  int64_t count = 0;
  // The message of one of these errors.
  std::string message;
};

// What happened to some requests.
struct Tally {
  void AddAnswer(std::chrono::nanoseconds time, const Execution& execution);
  void AddError(std::chrono::nanoseconds time, const absl::Status& status);
  void Merge(const Tally& other);

  int64_t requests() const { return answers + errors; }
  // The mean of one of the sums below, in milliseconds.
  double MeanMilliseconds(double Tally::*seconds) const;

  int64_t answers = 0;
  int64_t errors = 0;
  std::map<std::string, ErrorCount> errors_by_code;
  int64_t checked = 0;
  int64_t wrong = 0;
  // How one of the wrong answers differed.
  std::string mistake;
  // It counts answers and timeouts. Other errors are left out, as quick refusals would lower it.
  LatencyHistogram latency;

  // Sums over the answers.
  double bytes = 0;
  double queries = 0;
  double batch_sizes = 0;
  double queue_seconds = 0;
  double copy_in_seconds = 0;
  double compute_seconds = 0;
  double copy_out_seconds = 0;
};

// One level of load, measured.
struct Measurement {
  double PerSecond(double amount) const { return seconds > 0 ? amount / seconds : 0; }
  double Throughput() const { return PerSecond(total.answers); }

  Load load;
  // Until the last answer.
  double seconds = 0;
  Tally total;
  std::map<std::string, Tally> by_operation;
};

struct Report {
  // What was run, and against what, in a line.
  std::string title;
  std::vector<Measurement> runs;
  // The run that stands for the test: the one a search found, else that of the most throughput.
  size_t headline = 0;
  std::optional<double> found_rate;
  // Why the test did not pass.
  std::vector<std::string> failures;
};

}  // namespace clserve::load
