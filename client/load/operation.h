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
  // It may refer to the operation.
  MistakeFinder find_mistake;
};

// A call as one worker makes it.
struct Request {
  const Client& client;
  const std::vector<Input>& inputs;
  const Index& index;
  const CallOptions& call;
};

// A kind of call, with a few sets of random inputs, so that one caller's answer is wrong for
// another. The const methods are thread-safe.
class Operation {
 public:
  virtual ~Operation() = default;

  const std::vector<std::vector<Tensor>>& cases() const { return cases_; }
  // What the index of the calls holds, if they need one.
  virtual const Tensor* points() const { return nullptr; }

  virtual absl::StatusOr<Answer> Call(const Request& request) const = 0;

  // Works out the right answers. The references need a request that a server has accepted.
  virtual void Solve() {}

 protected:
  // Each case has an input for each spec.
  Operation(const std::vector<TensorSpec>& inputs, Random& random);

 private:
  std::vector<std::vector<Tensor>> cases_;
};

// Where the bits of two tensors first differ; empty if nowhere.
std::string FindDifference(const Tensor& actual, const Tensor& expected);

// `name` must be one of kOperationNames.
std::unique_ptr<Operation> MakeOperation(const std::string& name, const WorkloadOptions& options,
                                         Random& random);

}  // namespace clserve::load
