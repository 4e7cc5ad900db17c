#pragma once

#include <any>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/values/value.h"

namespace clserve {

struct Outcome {
  std::vector<ValuePtr> outputs;
  // What else the operation reports; its header names the type.
  std::any details;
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

  // Device time, to within a few times, beyond that of reading the inputs and writing the outputs
  // once. It sorts short calls from long ones.
  virtual double ExtraSeconds(const DeviceFacts& /*facts*/) const { return 0; }

  // Whether it streams inputs and outputs that do not fit the device. Otherwise they all must.
  virtual bool Streams() const { return false; }

  // Not empty if row i of each output depends on no other row of the last input, and Run accepts
  // any number of rows. The scheduler then splits the rows of a long call over devices and, if
  // there is no other input, merges waiting calls with equal keys into one run.
  virtual std::string RowwiseKey() const { return {}; }

  // The details of a run whose rows were split, from those of two of its parts.
  virtual std::any JoinDetails(const std::any& one, const std::any& /*other*/) const { return one; }
};

using OperationPtr = std::shared_ptr<const Operation>;

}  // namespace clserve
