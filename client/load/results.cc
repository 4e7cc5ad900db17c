#include "client/load/results.h"

namespace clserve::load {

void Tally::AddAnswer(std::chrono::nanoseconds time, const Execution& execution) {
  ++answers;
  latency.Add(time);
  batch_sizes += execution.batch_size;
  queue_seconds += execution.queue_seconds;
  copy_in_seconds += execution.copy_in_seconds;
  compute_seconds += execution.compute_seconds;
  copy_out_seconds += execution.copy_out_seconds;
}

void Tally::AddError(std::chrono::nanoseconds time, const absl::Status& status) {
  ++errors;
  ErrorCount& code = errors_by_code[absl::StatusCodeToString(status.code())];
  if (code.count++ == 0) code.message = std::string(status.message());
  if (absl::IsDeadlineExceeded(status)) latency.Add(time);
}

void Tally::Merge(const Tally& other) {
  answers += other.answers;
  errors += other.errors;
  for (const auto& [code, error] : other.errors_by_code) {
    errors_by_code[code].count += error.count;
    errors_by_code[code].message = error.message;
  }
  checked += other.checked;
  wrong += other.wrong;
  if (mistake.empty()) mistake = other.mistake;
  latency.Merge(other.latency);
  bytes += other.bytes;
  queries += other.queries;
  batch_sizes += other.batch_sizes;
  queue_seconds += other.queue_seconds;
  copy_in_seconds += other.copy_in_seconds;
  compute_seconds += other.compute_seconds;
  copy_out_seconds += other.copy_out_seconds;
}

double Tally::MeanMilliseconds(double Tally::*seconds) const {
  return answers == 0 ? 0 : this->*seconds / answers * 1e3;
}

}  // namespace clserve::load
