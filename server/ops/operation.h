// The interface between the scheduler and every operation that it runs.
#pragma once

#include <any>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/opencl/memory_need.h"
#include "server/values/value.h"

namespace clserve {

// What one run of an operation produces.
struct Outcome {
  std::vector<ValuePtr> outputs;
  // Anything else that the operation reports, such as a KnnReport. Its header names the type.
  std::any details;
};

// What Operation::PlanMemory is told of an input.
struct PlannedInput {
  // Counts the whole input in `need`, for a run that calls Value::On.
  void AddWholeTo(MemoryNeed& need) const;

  const TensorSpec& spec;
  // Whether it is on the device now. That may have changed by the time of the run.
  bool on_device = false;
  // Null for the output of an earlier step, whose own memory the scheduler counts.
  const Value* value = nullptr;
};

// What Operation::PlanMemory is told of an output. It may go to several places, or to none.
struct PlannedOutput {
  TensorSpec spec;
  // It outlives the call, behind a handle.
  bool kept = false;
  // It is an input of a later step.
  bool used_later = false;
  // It is copied to the caller.
  bool returned = false;
};

// RESOURCE_EXHAUSTED if a tensor is larger than the device's largest buffer.
absl::Status CheckFitsOneBuffer(const TensorSpec& spec, const DeviceFacts& facts);

class Operation;

// One of several waiting calls whose rows the scheduler stacks, in order, into a single run.
struct MergedPart {
  std::shared_ptr<const Operation> operation;
  int64_t rows = 0;
};

// A validated step of work. Each operation's header has a Make function, which checks options
// against the types and shapes of the inputs and never sees their data.
class Operation {
 public:
  virtual ~Operation() = default;

  // What Run will return. Each has passed TensorSpec::Validate.
  virtual std::vector<TensorSpec> OutputSpecs() const = 0;

  // Queues the work on `queue`, calling EndTile between the tiles of long work. It waits only to
  // read data that decides what to do next. It writes every byte of its outputs. It may run more
  // than once, and on several queues at once.
  virtual absl::StatusOr<Outcome> Run(CommandQueue& queue,
                                      std::span<const ValuePtr> inputs) const = 0;

  // Predicts the device time beyond that of reading the inputs and writing the outputs once. It may
  // be off by a factor of a few, since it only tells short calls from long ones.
  virtual double ExtraSeconds(const DeviceFacts& /*facts*/) const { return 0; }

  // The most memory that one Run holds, which the scheduler reserves before it starts the job.
  // RESOURCE_EXHAUSTED for what can never fit; the scheduler itself refuses a need that exceeds the
  // budgets. By default, all inputs and outputs are on the device at once.
  //
  // Every call pays for this, so it must be cheap. A row-wise operation must take the number of
  // rows from the arguments, which describe the merged or split run.
  virtual absl::StatusOr<MemoryNeed> PlanMemory(const Device& device,
                                                std::span<const PlannedInput> inputs,
                                                std::span<const PlannedOutput> outputs) const;

  // Not empty if row i of each output depends on no other row of the last input, and Run accepts
  // any number of rows. The scheduler then splits the rows of a long call over devices and, if
  // there is no other input, merges waiting calls with equal keys into one run.
  virtual std::string RowwiseKey() const { return {}; }

  // Returns an operation that runs the stacked rows of all `parts`, or null if this one can do so
  // itself. All the parts have this operation's RowwiseKey, and it is the first of them.
  virtual std::shared_ptr<const Operation> Merged(std::span<const MergedPart> /*parts*/) const {
    return nullptr;
  }

  // Combines the Outcome::details of two parts of a run whose rows were split.
  virtual std::any JoinDetails(const std::any& one, const std::any& /*other*/) const { return one; }
};

using OperationPtr = std::shared_ptr<const Operation>;

}  // namespace clserve
