#pragma once

#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/session.h"
#include "clserve/v1/value.pb.h"

namespace clserve::client_internal {

// One request and its response. It chooses the server that gets the request, and how each tensor
// travels: inside the message, through shared memory, or by way of a temporary handle.
//
// Use it in this order: AddInput for each input, Call, AddOutput for each result, Collect. It keeps
// pointers to the arguments of those, which must outlive it.
class Exchange {
 public:
  // `keeps` says that the call leaves the caller with handles.
  Exchange(Attempt& attempt, bool keeps) : attempt_(attempt), keeps_(keeps) {}

  void AddInput(const Input& input, v1::Value& value, const char* field);
  // For a tensor that need not outlive the exchange.
  void AddOwnInput(Tensor tensor, v1::Value& value, const char* field) {
    AddInput(own_inputs_.emplace_front(std::move(tensor)), value, field);
  }
  // The request has this many bytes beside its values.
  void CountInline(size_t bytes) { inline_bytes_ += bytes; }
  // Sends the request to the server that has this handle. The name of an index is ignored.
  void AddHandle(const std::string& handle);

  // The response will have the results of this many steps; by default, of one.
  void ExpectSteps(size_t steps) { returned_steps_ = steps; }

  // Fills in the inputs, and `delivery` if the request has one, and makes the call.
  absl::Status Call(const char* method, const Message& request, Message& response,
                    v1::Delivery* delivery);
  // The address that answered.
  const std::string& peer() const { return peer_; }

  void AddOutput(v1::Value& value, Output& output) { outputs_.push_back({&value, &output}); }
  // Sets the outputs, fetching those that the caller did not ask to keep.
  absl::Status Collect();

  // Makes the next Call or Collect fail, if `status` is an error.
  void FailIfError(absl::Status status) { failure_.Update(std::move(status)); }
  Session& session() const { return attempt_.session; }

 private:
  struct InputSlot {
    const Tensor* tensor;
    v1::Value* value;
    const char* field;
  };
  struct OutputSlot {
    v1::Value* value;
    Output* output;
  };

  void AddToSignature(const TensorSpec& spec);
  absl::Status ChooseReplica();
  void RelyOn(const std::shared_ptr<Replica>& replica);
  absl::Status Place(const InputSlot& input);
  absl::StatusOr<bool> ShouldStream(size_t bytes);
  absl::Status ArrangeDelivery(v1::Delivery& delivery);
  absl::StatusOr<Output> Decode(v1::Value& value);

  Attempt& attempt_;
  const bool keeps_;
  absl::Status failure_;
  std::forward_list<Input> own_inputs_;
  std::vector<InputSlot> inputs_;
  std::vector<OutputSlot> outputs_;
  // The server that has the caller's handles. Empty if the request names none.
  std::string server_id_;
  // Null if any server will do.
  std::shared_ptr<Replica> replica_;
  std::string peer_;

  // A hash of the method and the inputs' specs. Calls with one signature tend to have results of
  // one size. So a call offers as much shared memory as the last such call needed, and the client
  // needs no rule for the size of each operation's results.
  size_t signature_ = 0;
  size_t expected_result_bytes_ = 0;

  size_t returned_steps_ = 1;
  size_t inline_bytes_ = 0;
  std::vector<Bytes> shared_inputs_;
  std::vector<RemoteTensor> uploaded_inputs_;
  std::optional<Bytes> shared_results_;
};

}  // namespace clserve::client_internal
