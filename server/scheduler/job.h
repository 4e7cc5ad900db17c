#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/execution.h"
#include "server/ops/operation.h"

namespace clserve {

struct OutputRef {
  int step = 0;
  int output = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the 0 that a comparison uses.
  auto operator<=>(const OutputRef&) const = default;
};

struct JobStep {
  OperationPtr operation;
  // Values, or outputs of earlier steps.
  std::vector<std::variant<ValuePtr, OutputRef>> inputs;

  // The operation's Outcome::details, which are set once the job has run.
  std::any details;
};

// An output that the caller wants.
struct JobResult {
  OutputRef source;
  // Where to copy the output. Without a target, it becomes the value `kept` once the job has run.
  std::optional<Bytes> target;

  ValuePtr kept;
};

// Validated steps that run in order on one device.
struct Job {
  std::vector<JobStep> steps;
  std::vector<JobResult> results;
  // Empty allows every device.
  std::string device_selector;
  // An error once nobody wants the answer. Called from any thread.
  std::function<absl::Status()> interrupt = [] { return absl::OkStatus(); };

  // This is set once the job has run.
  Execution execution;
  // Set before any target is written. A target may overlap an input in shared memory, so from then
  // on the job cannot be run again.
  bool delivering = false;
};

// Says in an error which of several steps met it.
inline absl::Status InStep(int step, size_t steps, const absl::Status& status) {
  if (status.ok() || steps == 1) return status;
  return {status.code(), absl::StrCat("steps[", step, "]: ", status.message())};
}

}  // namespace clserve
