#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/load/options.h"
#include "client/load/random_tensor.h"

namespace clserve::load {

inline constexpr const char* kOperationNames[] = {"histogram", "multiply", "slice",    "knn",
                                                  "pipeline",  "upload",   "download", "upsert",
                                                  "remove",    "get"};

// How `outputs` differ from the right answer to a case; empty if they do not.
using MistakeFinder = std::function<std::string(
    size_t which_case, const std::vector<Tensor>& outputs, Random& random)>;

struct Answer {
  std::vector<Output> outputs;
  Execution execution;
  // What the call moved beside its case's inputs and `outputs`.
  size_t further_bytes = 0;
  // It may refer to the Operation, which must outlive it.
  MistakeFinder find_mistake;
};

// A call as one worker makes it.
struct Request {
  const Client& client;
  const std::vector<Input>& inputs;
  const Index& index;
  const CallOptions& call;
};

// A kind of call. It has a few "cases", or sets of random inputs, so that a check notices if the
// server gives one caller another's answer. The const methods are thread-safe.
class Operation {
 public:
  virtual ~Operation() = default;

  const std::vector<std::vector<Tensor>>& cases() const { return cases_; }
  // What the index of the calls holds, if they need one.
  virtual const Tensor* points() const { return nullptr; }

  virtual absl::StatusOr<Answer> Call(const Request& request) const = 0;

  // Works out the right answers. Call it only after a server has accepted the request, since the
  // reference implementations do not validate their arguments.
  virtual void Solve() {}

 protected:
  // Each case has an input for each spec.
  Operation(const std::vector<TensorSpec>& inputs, Random& random);

 private:
  std::vector<std::vector<Tensor>> cases_;
};

// Where the bits of two tensors first differ; empty if nowhere.
std::string FindDifference(const Tensor& actual, const Tensor& expected);

// `name` must be one of kOperationNames, other than those that need MakeRowOperation.
std::unique_ptr<Operation> MakeOperation(const std::string& name, const WorkloadOptions& options,
                                         Random& random);

}  // namespace clserve::load
