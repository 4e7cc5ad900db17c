#include "client/cpp/transfer.h"

#include <cstring>

#include "client/cpp/methods.h"
#include "common/arithmetic.h"
#include "common/mutex.h"
#include "common/parallel.h"
#include "proto/chunk.h"
#include "proto/wire.h"

namespace clserve::client_internal {
namespace {

// The shared memory through which a stripe passes on the server's host.
constexpr size_t kWindowBytes = 4 * kMiB;
// A stripe must be worth a thread. This was measured over loopback on 16 Xeon cores.
constexpr size_t kMinStripeBytes = 2 * kMiB;

size_t StripeCount(const Attempt& attempt, size_t bytes) {
  const size_t most = attempt.transport == Transport::kInline ? 1 : attempt.stripes;
  return std::clamp<size_t>(bytes / kMinStripeBytes, 1, most);
}

// Runs `move(stripe, offset, size)` on `count` parts of `total` bytes at once.
absl::Status ForEachStripe(size_t total, size_t count,
                           const std::function<absl::Status(size_t, size_t, size_t)>& move) {
  const size_t step = RoundUp(total / count + 1, 64 * kKiB);
  std::vector<absl::Status> outcomes(std::max<size_t>(CeilDiv(total, step), 1));
  InParallel(outcomes.size(), [&](size_t stripe) {
    outcomes[stripe] = move(stripe, stripe * step, std::min(step, total - stripe * step));
  });
  // One stripe's failure cancels the others or ends their upload. The cause is what to report.
  return std::ranges::max(outcomes, {}, [](const absl::Status& status) {
    return std::tuple(!status.ok(), !absl::IsCancelled(status), !absl::IsNotFound(status));
  });
}

// Adds up the stripes of a transfer for the caller, and stops them all when one fails.
class Progress {
 public:
  Progress(const CallOptions& call, size_t total) : report_(call.on_progress), total_(total) {}

  absl::Status Advance(size_t bytes) {
    if (failed_) return absl::CancelledError("another stripe failed");
    if (report_ && bytes > 0) {
      const MutexLock lock(mutex_);
      report_(done_ += bytes, total_);
    }
    return absl::OkStatus();
  }

  absl::Status EndStripe(absl::Status status) {
    if (!status.ok()) failed_ = true;
    return status;
  }

 private:
  const std::function<void(size_t, size_t)>& report_;
  const size_t total_;
  std::atomic<bool> failed_ = false;
  Mutex mutex_;
  size_t done_ ABSL_GUARDED_BY(mutex_) = 0;
};

// After a failed call gRPC may still read a chunk, so memory that nothing keeps alive is copied.
Bytes ChunkAt(const Bytes& data, size_t offset, size_t chunk_bytes) {
  Bytes chunk = data.Sub(offset, std::min(chunk_bytes, data.size() - offset));
  return chunk.owner() ? chunk : Bytes::Own(std::string(chunk.view()));
}

absl::StatusOr<v1::UploadResponse> SendUpload(const Attempt& attempt, const Connection& connection,
                                              const v1::UploadRequest& first, const Bytes& data,
                                              size_t chunk_bytes, Progress& progress,
                                              std::string* peer) {
  Bytes chunk = ChunkAt(data, 0, chunk_bytes);
  size_t sent = 0;
  const auto next = [&]() -> absl::StatusOr<std::optional<grpc::ByteBuffer>> {
    sent += chunk.size();
    RETURN_IF_ERROR(progress.Advance(chunk.size()));
    if (sent == data.size()) return std::nullopt;
    chunk = ChunkAt(data, sent, chunk_bytes);
    return EncodeChunk(v1::UploadRequest::default_instance(), chunk);
  };
  v1::UploadResponse response;
  RETURN_IF_ERROR(connection.Send(kUploadMethod, EncodeChunk(first, chunk), next,
                                  Connection::Pace::kPrompt, chunk.size(), response,
                                  attempt.deadline, peer));
  return response;
}

RemoteTensor AdoptUpload(const Attempt& attempt, const TensorSpec& spec,
                         const v1::UploadResponse& response, const std::string& peer) {
  return {spec, response.handle(),
          attempt.session.Adopt(response.handle(), response.info().lease_seconds(), peer)};
}

// An upload that is one message with no data, as a unary call is on the wire.
absl::StatusOr<RemoteTensor> SendHeader(const Attempt& attempt, Replica& replica,
                                        const TensorSpec& spec, const v1::UploadRequest& request) {
  v1::UploadResponse response;
  std::string peer;
  RETURN_IF_ERROR(
      replica.connection().Call(kUploadMethod, request, response, attempt.deadline, &peer));
  return AdoptUpload(attempt, spec, response, peer);
}

// Sends `data` to `offset` in a striped upload: through a window of shared memory if there is one,
// with a call each time that it is full, and else in a stream.
absl::Status SendStripe(const Attempt& attempt, Replica& replica, const Connection& connection,
                        const std::string& handle, size_t offset, const Bytes& data,
                        size_t chunk_bytes, Progress& progress) {
  v1::UploadRequest request;
  v1::UploadStripe& stripe = *request.mutable_stripe();
  stripe.set_handle(handle);
  stripe.set_offset(offset);
  stripe.set_size(data.size());
  ASSIGN_OR_RETURN(const auto window, TryAllocateShared(attempt, replica, kWindowBytes));
  if (!window) {
    return SendUpload(attempt, connection, request, data, chunk_bytes, progress, nullptr).status();
  }
  EncodeRange(*window, *stripe.mutable_shared());
  for (size_t sent = 0; sent < data.size(); sent += stripe.size()) {
    stripe.set_offset(offset + sent);
    stripe.set_size(std::min(window->size(), data.size() - sent));
    std::memcpy(window->data(), data.data() + sent, stripe.size());
    v1::UploadResponse response;
    RETURN_IF_ERROR(connection.Call(kUploadMethod, request, response, attempt.deadline));
    RETURN_IF_ERROR(progress.Advance(stripe.size()));
  }
  return absl::OkStatus();
}

absl::Status ReceiveRange(const Attempt& attempt, const Connection& connection,
                          const v1::DownloadRequest& request, const Bytes& into,
                          Progress& progress) {
  size_t received = 0;
  const auto wrong_size = [&] {
    return absl::DataLossError(
        absl::StrCat("the server did not send the ", into.size(), " bytes that were due"));
  };
  const auto append = [&](const Bytes& piece) {
    if (!RangeFits(received, piece.size(), into.size())) return wrong_size();
    std::memcpy(into.data() + received, piece.data(), piece.size());
    received += piece.size();
    return progress.Advance(piece.size());
  };
  v1::DownloadResponse response;
  RETURN_IF_ERROR(connection.Receive(kDownloadMethod, request, response, append, attempt.deadline));
  return received == into.size() ? absl::OkStatus() : wrong_size();
}

absl::StatusOr<Bytes> StreamFrom(const Attempt& attempt, Replica& replica,
                                 const std::string& handle, size_t bytes) {
  ASSIGN_OR_RETURN(Bytes data, AllocateResult(bytes));
  Progress progress(attempt.call, bytes);
  RETURN_IF_ERROR(ForEachStripe(
      bytes, StripeCount(attempt, bytes), [&](size_t stripe, size_t offset, size_t size) {
        v1::DownloadRequest request;
        request.set_handle(handle);
        request.set_offset(offset);
        request.set_size(size);
        return progress.EndStripe(ReceiveRange(attempt, replica.connection(stripe), request,
                                               data.Sub(offset, size), progress));
      }));
  return data;
}

absl::StatusOr<Bytes> ReadThroughShared(const Attempt& attempt, Replica& replica,
                                        const std::string& handle, const Bytes& shared) {
  v1::DownloadRequest request;
  request.set_handle(handle);
  EncodeRange(shared, *request.mutable_shared());
  Progress progress(attempt.call, 0);
  if (absl::Status status = ReceiveRange(attempt, replica.connection(), request, {}, progress);
      !status.ok()) {
    RegionPool::Retire(shared);
    return status;
  }
  return KeepShared(attempt, replica, shared, shared.size());
}

absl::StatusOr<TensorSpec> AskSpec(const Attempt& attempt, const Connection& connection,
                                   const std::string& handle, std::string& peer) {
  v1::DescribeRequest request;
  request.add_handles(handle);
  v1::DescribeResponse response;
  RETURN_IF_ERROR(connection.Call(kDescribeMethod, request, response, attempt.deadline, &peer));
  if (response.handles_size() != 1) return absl::InternalError("the server described no handle");
  return DecodeSpec(response.handles(0), "handle");
}

}  // namespace

absl::Status CheckTensor(const Tensor& tensor, absl::string_view field) {
  RETURN_IF_ERROR(tensor.spec.Validate(field));
  if (tensor.data.size() == tensor.spec.bytes()) return absl::OkStatus();
  return Invalid(field, ".data has ", tensor.data.size(), " bytes; ", tensor.spec.ToString(),
                 " needs ", tensor.spec.bytes());
}

v1::UploadRequest AnnounceTensor(const Attempt& attempt, const TensorSpec& spec) {
  v1::UploadRequest request;
  v1::UploadHeader& header = *request.mutable_header();
  EncodeSpec(spec, header);
  header.set_device(attempt.call.device);
  header.set_lease_seconds(attempt.call.lease.count());
  return request;
}

absl::StatusOr<size_t> ChunkBytesFor(const Attempt& attempt, Replica& replica) {
  ASSIGN_OR_RETURN(const auto capabilities, replica.GetCapabilities(attempt.deadline));
  return std::clamp(capabilities.max_message_bytes / 2, kKiB, kChunkBytes);
}

void EncodeTensor(const Tensor& tensor, v1::Tensor& message) {
  EncodeSpec(tensor.spec, message);
  message.set_data(std::string(tensor.data.view()));
}

absl::StatusOr<v1::UploadResponse> StreamWhole(const Attempt& attempt, const Connection& connection,
                                               const v1::UploadRequest& start, const Bytes& data,
                                               size_t chunk_bytes, std::string& peer) {
  Progress progress(attempt.call, data.size());
  return SendUpload(attempt, connection, start, data, chunk_bytes, progress, &peer);
}

absl::StatusOr<RemoteTensor> StreamTo(const Attempt& attempt, Replica& replica,
                                      const Tensor& tensor) {
  ASSIGN_OR_RETURN(const size_t chunk_bytes, ChunkBytesFor(attempt, replica));
  const size_t stripes = StripeCount(attempt, tensor.data.size());
  v1::UploadRequest request = AnnounceTensor(attempt, tensor.spec);
  Progress progress(attempt.call, tensor.data.size());
  if (stripes == 1) {
    std::string peer;
    ASSIGN_OR_RETURN(const auto response, SendUpload(attempt, replica.connection(), request,
                                                     tensor.data, chunk_bytes, progress, &peer));
    return AdoptUpload(attempt, tensor.spec, response, peer);
  }
  request.mutable_header()->set_striped(true);
  ASSIGN_OR_RETURN(RemoteTensor remote, SendHeader(attempt, replica, tensor.spec, request));
  RETURN_IF_ERROR(
      ForEachStripe(tensor.data.size(), stripes, [&](size_t stripe, size_t offset, size_t size) {
        return progress.EndStripe(SendStripe(attempt, replica, replica.connection(stripe),
                                             remote.handle, offset, tensor.data.Sub(offset, size),
                                             chunk_bytes, progress));
      }));
  return remote;
}

absl::StatusOr<RemoteTensor> UploadTensor(Attempt& attempt, const Tensor& tensor) {
  RETURN_IF_ERROR(CheckTensor(tensor, "tensor"));
  ASSIGN_OR_RETURN(const auto replica, attempt.session.replicas().Home(attempt.deadline));
  attempt.relies_on = replica;
  ASSIGN_OR_RETURN(const std::optional<Bytes> shared, TryShare(attempt, *replica, tensor.data));
  if (!shared) return StreamTo(attempt, *replica, tensor);
  v1::UploadRequest request = AnnounceTensor(attempt, tensor.spec);
  EncodeRange(*shared, *request.mutable_header()->mutable_shared());
  return SendHeader(attempt, *replica, tensor.spec, request);
}

absl::StatusOr<Tensor> DownloadTensor(const Attempt& attempt, const RemoteTensor& tensor) {
  Replicas& replicas = attempt.session.replicas();
  const std::string server_id = ServerIdOf(tensor.handle);
  ASSIGN_OR_RETURN(std::shared_ptr<Replica> replica,
                   replicas.Discover(server_id, attempt.deadline));
  Tensor result{tensor.spec};
  // If this client did not make the handle, `spec` may be unset, so the server is asked for it. If
  // the handle's server was not found, any other gives the error that explains why.
  if (!replica || !tensor.lease) {
    std::string peer;
    ASSIGN_OR_RETURN(result.spec,
                     AskSpec(attempt, replica ? replica->connection() : attempt.session.balanced(),
                             tensor.handle, peer));
    replica = replicas.Register(server_id, peer);
  }
  const size_t bytes = result.spec.bytes();
  ASSIGN_OR_RETURN(const std::optional<Bytes> shared, TryAllocateShared(attempt, *replica, bytes));
  ASSIGN_OR_RETURN(result.data, shared
                                    ? ReadThroughShared(attempt, *replica, tensor.handle, *shared)
                                    : StreamFrom(attempt, *replica, tensor.handle, bytes));
  return result;
}

}  // namespace clserve::client_internal
