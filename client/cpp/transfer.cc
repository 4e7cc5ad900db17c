#include "client/cpp/transfer.h"

#include <cstring>
#include <future>

#include "client/cpp/methods.h"
#include "common/arithmetic.h"
#include "proto/wire.h"

namespace clserve::client_internal {
namespace {

// Beyond this, making a region takes longer than striped streams and doubles the memory in use.
constexpr size_t kMaxAutoSharedBytes = kGiB;
// Each region that a caller holds is an open socket on both sides.
constexpr int kMaxKeptRegions = 128;
constexpr size_t kChunkBytes = kMiB;
// A stripe must be worth a thread.
constexpr size_t kMinStripeBytes = 4 * kMiB;
constexpr size_t kMaxCopyThreads = 8;

size_t StripeCount(size_t bytes, size_t most) {
  return std::clamp<size_t>(bytes / kMinStripeBytes, 1, std::max<size_t>(most, 1));
}

// Runs `move(stripe, offset, size)` on `count` parts of `total` bytes at once.
absl::Status ForEachStripe(size_t total, size_t count,
                           const std::function<absl::Status(size_t, size_t, size_t)>& move) {
  const size_t step = RoundUp(CeilDiv(total, count), 64 * kKiB);
  std::vector<std::future<absl::Status>> others;
  for (size_t offset = step; offset < total; offset += step) {
    others.push_back(std::async(std::launch::async, std::cref(move), offset / step, offset,
                                std::min(step, total - offset)));
  }
  absl::Status status = move(0, 0, std::min(step, total));
  for (auto& other : others) {
    // One stripe's failure cancels the others or ends their upload. The cause is what to report.
    const absl::Status next = other.get();
    if (!next.ok() && !absl::IsCancelled(next) &&
        (absl::IsCancelled(status) || absl::IsNotFound(status))) {
      status = next;
    }
    status.Update(next);
  }
  return status;
}

void CopyInParallel(const Bytes& from, const Bytes& to) {
  static const size_t threads =
      std::min<size_t>(kMaxCopyThreads, std::thread::hardware_concurrency());
  ForEachStripe(from.size(), StripeCount(from.size(), threads),
                [&](size_t /*stripe*/, size_t offset, size_t size) {
                  std::copy_n(from.data() + offset, size, to.data() + offset);
                  return absl::OkStatus();
                })
      .IgnoreError();
}

absl::StatusOr<Bytes> AllocateResult(size_t size) {
  try {
    return Bytes::Allocate(size);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this process has no room for a result of ", FormatBytes(size)));
  }
}

// Adds up the stripes of a transfer for the caller, and stops them all when one fails.
class Progress {
 public:
  Progress(const CallOptions& call, size_t total) : report_(call.on_progress), total_(total) {}

  absl::Status Advance(size_t bytes) {
    if (failed_) return absl::CancelledError("another stripe failed");
    if (report_ && bytes > 0) {
      const std::lock_guard lock(mutex_);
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
  std::mutex mutex_;
  size_t done_ = 0;
};

v1::UploadRequest AnnounceTensor(const Attempt& attempt, const TensorSpec& spec) {
  v1::UploadRequest request;
  v1::UploadHeader& header = *request.mutable_header();
  EncodeSpec(spec, header);
  header.set_device(attempt.call.device);
  header.set_lease_seconds(attempt.call.lease.count());
  return request;
}

absl::StatusOr<v1::UploadResponse> SendUpload(const Attempt& attempt, const Connection& connection,
                                              const v1::UploadRequest& first, const Bytes& data,
                                              size_t chunk_bytes, Progress& progress,
                                              std::string* peer) {
  v1::UploadResponse response;
  RETURN_IF_ERROR(progress.EndStripe(connection.Send(
      kUploadMethod, first, data, chunk_bytes, [&](size_t sent) { return progress.Advance(sent); },
      response, attempt.deadline, peer)));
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

size_t ChunkBytesFor(size_t max_message_bytes) {
  return std::clamp(max_message_bytes / 2, kKiB, kChunkBytes);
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
  const size_t most = attempt.transport == Transport::kInline ? 1 : attempt.session.stripes();
  Progress progress(attempt.call, bytes);
  RETURN_IF_ERROR(ForEachStripe(
      bytes, StripeCount(bytes, most), [&](size_t stripe, size_t offset, size_t size) {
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

std::shared_ptr<Replica> ReplicaSharing(const Attempt& attempt, const Bytes& data) {
  const std::optional<SharedLocation> location = RegionPool::Locate(data);
  return location ? attempt.session.replicas().Find(ServerIdOf(location->region)) : nullptr;
}

bool WantsShared(const Attempt& attempt, size_t size) {
  if (attempt.transport == Transport::kShared) return size > 0;
  return attempt.transport == Transport::kAuto && size >= kMinSharedBytes &&
         size <= kMaxAutoSharedBytes;
}

absl::StatusOr<std::optional<Bytes>> TryAllocateShared(const Attempt& attempt, Replica& replica,
                                                       size_t size) {
  if (!WantsShared(attempt, size)) return std::nullopt;
  ASSIGN_OR_RETURN(const Replica::Facilities facilities, replica.GetFacilities(attempt.deadline));
  absl::StatusOr<Bytes> shared = facilities.regions->Allocate(size, attempt.deadline);
  if (shared.ok()) return *std::move(shared);
  if (attempt.transport == Transport::kShared) return shared.status();
  return std::nullopt;
}

absl::StatusOr<std::optional<Bytes>> TryShare(const Attempt& attempt, Replica& replica,
                                              const Bytes& data) {
  const bool allowed =
      attempt.transport == Transport::kAuto || attempt.transport == Transport::kShared;
  if (allowed && data.size() > 0 && ReplicaSharing(attempt, data).get() == &replica) return data;
  ASSIGN_OR_RETURN(std::optional<Bytes> shared, TryAllocateShared(attempt, replica, data.size()));
  if (shared) CopyInParallel(data, *shared);
  return shared;
}

void EncodeTensor(const Tensor& tensor, v1::Tensor& message) {
  EncodeSpec(tensor.spec, message);
  message.set_data(std::string(tensor.data.view()));
}

void EncodeRange(const Bytes& shared, v1::SharedRange& range) {
  const SharedLocation location = RegionPool::Locate(shared).value();
  range.set_region(location.region);
  range.set_offset(location.offset);
  range.set_size(shared.size());
}

absl::StatusOr<Bytes> KeepShared(const Attempt& attempt, Replica& replica, const Bytes& result,
                                 size_t region_bytes) {
  ASSIGN_OR_RETURN(const Replica::Facilities facilities, replica.GetFacilities(attempt.deadline));
  if (result.size() >= region_bytes / 4 && facilities.regions->lent() <= kMaxKeptRegions) {
    return result;
  }
  ASSIGN_OR_RETURN(Bytes copy, AllocateResult(result.size()));
  CopyInParallel(result, copy);
  return copy;
}

absl::StatusOr<v1::UploadResponse> StreamToAny(const Attempt& attempt, const Tensor& tensor,
                                               const v1::CreateIndexRequest* create_index,
                                               std::string& peer) {
  size_t chunk_bytes = kMinSharedBytes;
  if (tensor.data.size() > chunk_bytes) {
    // Replicas have the same limits, so any can say what a message may hold.
    ASSIGN_OR_RETURN(const auto replica, attempt.session.replicas().Pick(attempt.deadline));
    ASSIGN_OR_RETURN(const auto facilities, replica->GetFacilities(attempt.deadline));
    chunk_bytes = ChunkBytesFor(facilities.max_message_bytes);
  }
  v1::UploadRequest request = AnnounceTensor(attempt, tensor.spec);
  if (create_index != nullptr) *request.mutable_header()->mutable_create_index() = *create_index;
  Progress progress(attempt.call, tensor.data.size());
  return SendUpload(attempt, attempt.session.balanced(), request, tensor.data, chunk_bytes,
                    progress, &peer);
}

absl::StatusOr<RemoteTensor> StreamTo(const Attempt& attempt, Replica& replica,
                                      const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Replica::Facilities facilities, replica.GetFacilities(attempt.deadline));
  const size_t chunk_bytes = ChunkBytesFor(facilities.max_message_bytes);
  const size_t stripes = StripeCount(tensor.data.size(), attempt.session.stripes());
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
        v1::UploadRequest first;
        first.mutable_stripe()->set_handle(remote.handle);
        first.mutable_stripe()->set_offset(offset);
        first.mutable_stripe()->set_size(size);
        return SendUpload(attempt, replica.connection(stripe), first, tensor.data.Sub(offset, size),
                          chunk_bytes, progress, nullptr)
            .status();
      }));
  return remote;
}

absl::StatusOr<RemoteTensor> UploadTensor(Attempt& attempt, const Tensor& tensor) {
  RETURN_IF_ERROR(CheckTensor(tensor, "tensor"));
  if (attempt.transport == Transport::kInline) {
    std::string peer;
    ASSIGN_OR_RETURN(const auto response, StreamToAny(attempt, tensor, nullptr, peer));
    return AdoptUpload(attempt, tensor.spec, response, peer);
  }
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
  ASSIGN_OR_RETURN(std::shared_ptr<Replica> replica, replicas.Search(server_id, attempt.deadline));
  Tensor result{tensor.spec};
  // A handle from elsewhere comes with no spec to trust. If it is no good, a server says why.
  if (!replica || !tensor.lease) {
    std::string peer;
    ASSIGN_OR_RETURN(result.spec,
                     AskSpec(attempt, replica ? replica->connection() : attempt.session.balanced(),
                             tensor.handle, peer));
    replica = replicas.Meet(server_id, peer);
  }
  const size_t bytes = result.spec.bytes();
  ASSIGN_OR_RETURN(const std::optional<Bytes> shared, TryAllocateShared(attempt, *replica, bytes));
  ASSIGN_OR_RETURN(result.data, shared
                                    ? ReadThroughShared(attempt, *replica, tensor.handle, *shared)
                                    : StreamFrom(attempt, *replica, tensor.handle, bytes));
  return result;
}

}  // namespace clserve::client_internal
