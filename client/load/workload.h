#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/load/index_model.h"
#include "client/load/operation.h"
#include "client/load/options.h"

namespace clserve::load {

// The operations of a test, with their inputs in place on every server. Thread-safe.
class Workload {
 public:
  // What a worker asks for.
  struct Choice {
    size_t worker = 0;
    size_t operation = 0;
    size_t which_case = 0;
  };

  // Also makes each call once, so that what a server refuses outright stops the test here.
  static absl::StatusOr<std::unique_ptr<Workload>> Create(const LoadTestOptions& options,
                                                          size_t workers);
  // Deletes the named index.
  ~Workload();

  const WorkloadOptions& options() const { return options_; }
  size_t CaseCount(size_t operation) const { return operations_[operation]->cases().size(); }

  absl::StatusOr<Answer> Call(const Choice& choice, Seconds timeout) const;
  // The tensors' bytes that the call moved between client and server.
  size_t BytesMoved(const Choice& choice, const Answer& answer) const;
  // What is wrong with an answer; empty if nothing. Fails if a kept result cannot be fetched.
  absl::StatusOr<std::string> FindMistake(const Choice& choice, const Answer& answer,
                                          Random& random) const;

 private:
  // A client, and the inputs as it passes them: by operation, then by case.
  struct Caller {
    Client client;
    Index index;
    std::vector<std::vector<std::vector<Input>>> inputs;
  };

  explicit Workload(WorkloadOptions options) : options_(std::move(options)) {}

  absl::Status AddCaller(const ClientOptions& client_options, size_t servers);
  absl::StatusOr<Index> MakeIndex(const Client& client, const Tensor& points);
  absl::StatusOr<Input> Stage(const Client& client, const Tensor& tensor, bool resident) const;
  CallOptions SetUpCall() const;
  const Caller& CallerOf(const Choice& choice) const {
    return callers_[choice.worker % callers_.size()];
  }

  const WorkloadOptions options_;
  // Set if the index has ids and attributes, and may change.
  std::optional<IndexModel> model_;
  std::vector<std::unique_ptr<Operation>> operations_;
  std::vector<Caller> callers_;
  // Those through which the named index was made.
  std::vector<Client> index_makers_;
};

}  // namespace clserve::load
