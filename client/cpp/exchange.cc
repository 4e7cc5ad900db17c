#include "client/cpp/exchange.h"

#include "client/cpp/transfer.h"
#include "common/arithmetic.h"
#include "proto/wire.h"

namespace clserve::client_internal {
namespace {

// The server starts each result in shared memory at a multiple of this.
constexpr size_t kResultAlignment = 64;
constexpr size_t kMaxInlineBytes = 2 * kGiB;
// What a server that has not been asked is taken to accept.
constexpr size_t kDefaultMessageBytes = 256 * kMiB;

size_t MixHash(size_t hash, size_t value) { return (hash ^ value) * 0x100000001b3; }

bool IsSameTensor(const Tensor& a, const Tensor& b) {
  return a.data.data() == b.data.data() && a.data.size() == b.data.size() && a.spec == b.spec;
}

absl::Status BadResult(absl::string_view what) {
  return absl::InternalError(absl::StrCat("the server sent a result ", what));
}

}  // namespace

void Exchange::AddInput(const Input& input, v1::Value& value, const char* field) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) {
    AddToSignature(tensor->spec);
    inputs_.push_back({tensor, &value, field});
  } else if (const auto* remote = std::get_if<RemoteTensor>(&input)) {
    AddToSignature(remote->spec);
    AddHandle(remote->handle);
    value.set_handle(remote->handle);
  } else {
    value.mutable_step()->set_index(std::get<StepOutput>(input).index);
    value.mutable_step()->set_output(std::get<StepOutput>(input).output);
  }
}

void Exchange::AddHandle(const std::string& handle) {
  if (server_id_.empty()) server_id_ = ServerIdOf(handle);
}

void Exchange::AddToSignature(const TensorSpec& spec) {
  signature_ = MixHash(signature_, static_cast<size_t>(spec.dtype));
  for (const int64_t size : spec.shape) signature_ = MixHash(signature_, size);
}

absl::Status Exchange::Call(const char* method, const Message& request, Message& response,
                            v1::Delivery* delivery) {
  RETURN_IF_ERROR(failure_);
  const bool delivers = delivery != nullptr && !keeps_ && attempt_.transport != Transport::kInline;
  signature_ = MixHash(signature_, std::hash<std::string_view>()(method));
  if (delivers) expected_result_bytes_ = attempt_.session.ExpectedResultBytes(signature_);
  RETURN_IF_ERROR(ChooseReplica());
  for (const InputSlot& input : inputs_) RETURN_IF_ERROR(Place(input));
  if (delivers) RETURN_IF_ERROR(ArrangeDelivery(*delivery));

  const bool direct = replica_ && (attempt_.relies_on || !server_id_.empty());
  const Connection& connection = direct ? replica_->connection() : attempt_.session.balanced();
  absl::Status status = connection.Call(method, request, response, attempt_.deadline, &peer_);
  if (!status.ok()) {
    // The server may still be at work. If the next call refilled an input's region meanwhile, an
    // index could be stored with that call's data.
    for (const Bytes& input : shared_inputs_) RegionPool::Retire(input);
    if (shared_results_) RegionPool::Retire(*shared_results_);
  }
  shared_inputs_.clear();
  uploaded_inputs_.clear();
  return status;
}

absl::Status Exchange::ChooseReplica() {
  Replicas& replicas = attempt_.session.replicas();
  if (!server_id_.empty()) {
    ASSIGN_OR_RETURN(replica_, replicas.Discover(server_id_, attempt_.deadline));
    return absl::OkStatus();
  }
  if (keeps_) {
    ASSIGN_OR_RETURN(replica_, replicas.Home(attempt_.deadline));
    RelyOn(replica_);
    return absl::OkStatus();
  }
  if (attempt_.transport == Transport::kInline) return absl::OkStatus();
  size_t input_bytes = 0;
  for (const InputSlot& input : inputs_) {
    // After a failure, the server of a region may be the one that has gone.
    if (!replica_ && !attempt_.has_failed_over)
      replica_ = ReplicaSharing(attempt_, input.tensor->data);
    input_bytes += input.tensor->data.size();
  }
  const size_t bytes = std::max(input_bytes, expected_result_bytes_);
  const bool automatic = attempt_.transport == Transport::kAuto;
  if (!replica_ && (!automatic || bytes >= kMinSharedBytes)) {
    ASSIGN_OR_RETURN(replica_,
                     replicas.Pick(attempt_.deadline, automatic && bytes < kMinStreamBytes));
  }
  return absl::OkStatus();
}

// A call with the caller's own handles has no other server or way to fall back on.
void Exchange::RelyOn(const std::shared_ptr<Replica>& replica) {
  if (server_id_.empty()) attempt_.relies_on = replica;
}

absl::Status Exchange::Place(const InputSlot& input) {
  const Tensor& tensor = *input.tensor;
  for (const InputSlot* earlier = inputs_.data(); earlier != &input; ++earlier) {
    if (!earlier->value->has_tensor() && IsSameTensor(*earlier->tensor, tensor)) {
      *input.value = *earlier->value;
      return absl::OkStatus();
    }
  }
  if (replica_ && attempt_.transport != Transport::kInline) {
    RETURN_IF_ERROR(CheckTensor(tensor, input.field));
    ASSIGN_OR_RETURN(const std::optional<Bytes> shared, TryShare(attempt_, *replica_, tensor.data));
    if (shared) {
      RelyOn(replica_);
      const SharedLocation location = RegionPool::Locate(*shared).value();
      EncodeSpec(tensor.spec, *input.value->mutable_shared());
      input.value->mutable_shared()->set_region(location.region);
      input.value->mutable_shared()->set_offset(location.offset);
      shared_inputs_.push_back(*shared);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const bool stream, ShouldStream(tensor.data.size()));
    if (stream) {
      RelyOn(replica_);
      ASSIGN_OR_RETURN(RemoteTensor remote, StreamTo(attempt_, *replica_, tensor));
      input.value->set_handle(remote.handle);
      uploaded_inputs_.push_back(std::move(remote));
      return absl::OkStatus();
    }
  }
  inline_bytes_ += tensor.data.size();
  if (inline_bytes_ >= kMaxInlineBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        input.field, " brings the message to ", FormatBytes(inline_bytes_),
        "; so much needs streams or shared memory, and those need a server's direct address"));
  }
  EncodeTensor(tensor, *input.value->mutable_tensor());
  return absl::OkStatus();
}

absl::StatusOr<bool> Exchange::ShouldStream(size_t bytes) {
  if (attempt_.transport == Transport::kStream || bytes >= kMinStreamBytes) return true;
  if (inline_bytes_ + bytes < kMinSharedBytes) return false;
  ASSIGN_OR_RETURN(const auto capabilities, replica_->GetCapabilities(attempt_.deadline));
  return inline_bytes_ + bytes > capabilities.max_message_bytes / 2;
}

absl::Status Exchange::ArrangeDelivery(v1::Delivery& delivery) {
  size_t message_bytes = kDefaultMessageBytes;
  if (replica_) {
    ASSIGN_OR_RETURN(const auto capabilities, replica_->GetCapabilities(attempt_.deadline));
    message_bytes = capabilities.max_message_bytes;
    ASSIGN_OR_RETURN(shared_results_,
                     TryAllocateShared(attempt_, *replica_, expected_result_bytes_));
  }
  if (shared_results_) {
    RelyOn(replica_);
    EncodeRange(*shared_results_, *delivery.mutable_shared());
  }
  // A step has four results at most, and together they may take half of the message.
  const size_t inline_limit =
      std::min(replica_ && replica_->is_local() ? kMinSharedBytes : kMinStreamBytes,
               message_bytes / 8 / returned_steps_);
  delivery.set_keep_above_bytes(attempt_.transport == Transport::kAuto ? inline_limit : 0);
  return absl::OkStatus();
}

absl::StatusOr<Output> Exchange::Decode(v1::Value& value) {
  if (value.has_handle()) {
    auto lease = attempt_.session.Adopt(value.handle(), value.info().lease_seconds(), peer_);
    ASSIGN_OR_RETURN(TensorSpec spec, DecodeSpec(value.info(), "result"));
    return Output{RemoteTensor{std::move(spec), value.handle(), std::move(lease)}};
  }
  Tensor tensor;
  if (value.has_tensor()) {
    ASSIGN_OR_RETURN(tensor.spec, DecodeSpec(value.tensor(), "result"));
    tensor.data = Bytes::Own(std::move(*value.mutable_tensor()->mutable_data()));
    if (tensor.data.size() != tensor.spec.bytes()) return BadResult("of the wrong size");
  } else if (value.has_shared() && shared_results_) {
    ASSIGN_OR_RETURN(tensor.spec, DecodeSpec(value.shared(), "result"));
    const size_t offset = value.shared().offset();
    if (!RangeFits(offset, tensor.spec.bytes(), shared_results_->size())) {
      return BadResult("outside the shared memory");
    }
    ASSIGN_OR_RETURN(tensor.data, KeepShared(attempt_, *replica_,
                                             shared_results_->Sub(offset, tensor.spec.bytes()),
                                             shared_results_->size()));
  } else {
    return BadResult("with no data");
  }
  return Output{std::move(tensor)};
}

absl::Status Exchange::Collect() {
  // Every handle gets its lease before any download can fail.
  for (const OutputSlot& slot : outputs_) {
    ASSIGN_OR_RETURN(*slot.output, Decode(*slot.value));
  }
  RETURN_IF_ERROR(failure_);
  if (keeps_) return absl::OkStatus();
  size_t result_bytes = 0;
  for (const OutputSlot& slot : outputs_) {
    if (const auto* remote = std::get_if<RemoteTensor>(&slot.output->value)) {
      RelyOn(attempt_.session.replicas().Find(ServerIdOf(remote->handle)));
      ASSIGN_OR_RETURN(slot.output->value, DownloadTensor(attempt_, *remote));
    }
    result_bytes += RoundUp(slot.output->tensor().data.size(), kResultAlignment);
  }
  if (!WantsShared(attempt_, result_bytes)) result_bytes = 0;
  if (result_bytes != expected_result_bytes_) {
    attempt_.session.ExpectResultBytes(signature_, result_bytes);
  }
  return absl::OkStatus();
}

}  // namespace clserve::client_internal
