#pragma once

#include <functional>
#include <map>
#include <vector>

#include "clserve/v1/compute.pb.h"
#include "server/labels/row_filter.h"
#include "server/rpc/call_support.h"

namespace clserve {

// Turns the steps of a request into a Job, and the job's results into the response. The request
// and the response must outlive it.
class PipelineCall {
 public:
  // How a step's results come back.
  struct StepTerms {
    bool returned = true;
    bool keep = false;
    double lease_seconds = 0;
  };

  // Whether an output's length is known before the run. If not, its spec says 0.
  enum class Length { kKnown, kUnknown };

  PipelineCall(Call& call, Services& services)
      : call_(call), services_(services), handles_(call, services) {}

  absl::Status Start(const std::string& device, const v1::Delivery& delivery);
  // Takes the snapshot that all the steps will search. It fails only if the call has ended: any
  // other error belongs to the first step that uses the index, and FindIndex gives it.
  Task<> LookUpIndex(const std::string& name, const v1::Freshness& freshness);
  // Reads the lists of ids in a step's filter. Errors are left for FilterOf in the same way.
  Task<> ReadFilter(const v1::Filter& filter);
  // Says that the steps must be decoded on a thread that may block.
  void ExpectSlowDecoding() { decodes_slowly_ = true; }
  bool decodes_slowly() const { return decodes_slowly_; }
  absl::Status BeginStep(const StepTerms& terms);

  // An operation's codec calls these in this order, for the step just begun.
  absl::StatusOr<SnapshotPtr> FindIndex(const std::string& name) const { return indexes_.at(name); }
  absl::StatusOr<FilterTerms> FilterOf(const v1::Filter& filter) const;
  absl::StatusOr<TensorSpec> AddInput(const v1::Value& message, absl::string_view field);
  absl::Status SetOperation(absl::StatusOr<OperationPtr> operation);
  // Delivers the step's next output in `message`. Later steps may use that output too.
  absl::Status ReturnValue(v1::Value& message);
  // Delivers an output as plain fields of the response, which `encode` sets after the run. They
  // take at most `wire_bytes`.
  void ReturnFields(int output, size_t wire_bytes, std::function<void(const Tensor&)> encode);
  // The same for the step's last output, when the size of the fields is known only after the run.
  // `measure` returns that size.
  void ReturnMeasuredFields(Length length, std::function<size_t(const Tensor&)> measure,
                            std::function<void(const Tensor&)> encode);
  // Delivers an output whose length is known only after the run, so that is when its destination is
  // chosen. Later steps cannot use it.
  void ReturnValueOfUnknownLength(int output, v1::Value& message);
  // Call it before setting plain fields that take `wire_bytes`.
  absl::Status ReserveFields(size_t wire_bytes);
  // After the run, `encode` is given the step's Outcome::details.
  void ReturnDetails(std::function<void(const std::any&)> encode);

  const StepTerms& terms() const { return steps_.back().terms; }
  // The most bytes that the step's outputs of unknown length could be delivered in.
  size_t RoomForUnknownLengths() const;
  Budget& host_budget() const { return services_.host_budget; }
  const TensorSpec& OutputSpec(int output) const { return steps_.back().outputs[output]; }
  // For a limit that holds over all the steps of a request. Adds to the total called `name`, which
  // must be a literal, and returns it.
  int64_t AddToTotal(absl::string_view name, int64_t amount) { return totals_[name] += amount; }

  // Runs the job, completes `response` and sends it. `steps` are those that were decoded.
  Task<> Run(std::span<const v1::Step* const> steps, const Message& response,
             v1::Execution& execution);

  // For running the job in another way. Its results hold only if CheckFiles passes afterwards.
  const Job& job() const { return job_; }
  absl::Status CheckFiles() const;

 private:
  struct Step {
    StepTerms terms;
    Duration lease;
    std::vector<TensorSpec> outputs;
    // How many of the outputs ReturnValue has been called for.
    int values = 0;
  };

  // Adds a result of the current step to the job.
  size_t AddResult(int output);
  // Places a result in the caller's shared range if there is room.
  std::optional<Bytes> TakeShared(const TensorSpec& spec, v1::Value& message);

  // Where a result goes: to `shared` if that is set, else behind a handle or into the reply.
  struct Destination {
    std::optional<Bytes> shared;
    bool is_handle = false;
  };
  // Decides where a result goes, and counts it against the memory there. Unless it gets a handle,
  // this also describes it in `message`.
  absl::StatusOr<Destination> ChooseDestination(const TensorSpec& spec, bool keep,
                                                v1::Value& message);
  absl::Status EncodeHandle(size_t result, Duration lease, v1::Value& message);

  Call& call_;
  Services& services_;
  // By the name or handle in the request.
  std::map<absl::string_view, absl::StatusOr<LoadedSnapshotPtr>> indexes_;
  // The filters that have lists of ids, as ReadFilter decoded them.
  std::map<const v1::Filter*, absl::StatusOr<FilterTerms>> filters_;
  const v1::Delivery* delivery_ = nullptr;
  Bytes shared_;
  size_t shared_used_ = 0;
  std::map<absl::string_view, int64_t> totals_;

  Job job_;
  std::vector<Step> steps_;
  NewHandles handles_;
  // The reply's size and the memory that it needs. Nothing is allocated until they are granted.
  size_t reply_bytes_ = 0;
  size_t reply_memory_ = 0;
  // What to do before the job runs, and what to do afterwards.
  std::vector<std::function<void()>> allocations_;
  std::vector<std::function<absl::Status()>> encoders_;
  // The inline results that are to be sent as plain numbers.
  std::vector<v1::Tensor*> plain_results_;
  // Whether the encoders have too much to do for the thread that ran the job.
  bool encodes_slowly_ = false;
  bool decodes_slowly_ = false;
};

}  // namespace clserve
