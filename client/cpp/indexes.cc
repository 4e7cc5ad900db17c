// The calls of Client that make, describe and delete indexes.
#include <random>

#include "absl/strings/str_cat.h"
#include "client/cpp/batches.h"
#include "client/cpp/client.h"
#include "client/cpp/exchange.h"
#include "client/cpp/methods.h"
#include "client/cpp/transfer.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

constexpr int kIndexPageSize = 1000;

// Makes the server apply a change once, however often it is tried: every try has the same id.
class Change {
 public:
  explicit Change(std::optional<uint64_t> if_generation) : if_generation_(if_generation) {
    std::random_device entropy;
    for (int word = 0; word < 4; ++word) {
      absl::StrAppend(&request_id_, absl::Hex(entropy(), absl::kZeroPad8));
    }
  }

  void Encode(v1::Change& message) const {
    message.set_request_id(request_id_);
    message.set_age_seconds(std::max(Seconds(Clock::now() - first_try_).count(), 0.0));
    if (if_generation_) message.set_if_generation(*if_generation_);
  }

 private:
  // The wall clock, unlike the steady one, counts the time that a machine was suspended.
  using Clock = std::chrono::system_clock;

  std::string request_id_;
  const Clock::time_point first_try_ = Clock::now();
  const std::optional<uint64_t> if_generation_;
};

// All of the request but its points and ids.
v1::CreateIndexRequest EncodeCreation(const CreateIndexOptions& options, const Change& change,
                                      const CallOptions& call) {
  v1::CreateIndexRequest request;
  request.set_name(options.name);
  EncodeIndexOptions(options.options, *request.mutable_options());
  request.set_replace(options.replace);
  request.mutable_columns()->Assign(options.columns.begin(), options.columns.end());
  change.Encode(*request.mutable_change());
  request.set_device(call.device);
  request.set_lease_seconds(call.lease.count());
  return request;
}

absl::StatusOr<Index> AdoptIndex(Session& session, const v1::Index& message,
                                 const std::string& peer) {
  Index index;
  if (!ServerIdOf(message.name()).empty()) {
    index.lease = session.Adopt(message.name(), message.lease_seconds(), peer);
  }
  ASSIGN_OR_RETURN(index.info, DecodeIndexInfo(message));
  return index;
}

// Where a stream that makes an index goes.
struct Destination {
  Connection connection;
  size_t chunk_bytes = 0;
};

// An unnamed index belongs with the client's other handles. Any replica can store a named one.
absl::StatusOr<Destination> DestinationOf(Attempt& attempt, const std::string& name) {
  Replicas& replicas = attempt.session.replicas();
  ASSIGN_OR_RETURN(const auto replica, name.empty() ? replicas.Home(attempt.deadline)
                                                    : replicas.Pick(attempt.deadline));
  if (name.empty()) attempt.relies_on = replica;
  // Replicas have the same limits, so any can say what a message may hold.
  ASSIGN_OR_RETURN(const size_t chunk_bytes, ChunkBytesFor(attempt, *replica));
  return Destination{name.empty() ? replica->connection() : attempt.session.balanced(),
                     chunk_bytes};
}

// One stream that ends by making the index passes through any load balancer, at any size.
absl::StatusOr<Index> CreateIndexByStream(Attempt& attempt, const Tensor& points, const Tensor* ids,
                                          v1::CreateIndexRequest& request) {
  RETURN_IF_ERROR(CheckTensor(points, "points"));
  if (ids != nullptr) EncodeTensor(*ids, *request.mutable_ids()->mutable_tensor());
  ASSIGN_OR_RETURN(const Destination to, DestinationOf(attempt, request.name()));
  std::string peer;
  ASSIGN_OR_RETURN(const v1::UploadResponse response,
                   StreamAsIndex(attempt, to.connection, points, request, to.chunk_bytes, peer));
  return AdoptIndex(attempt.session, response.index(), peer);
}

absl::StatusOr<Index> TryCreateIndex(Attempt& attempt, const Input& points,
                                     const CreateIndexOptions& options, const Change& change) {
  v1::CreateIndexRequest request = EncodeCreation(options, change, attempt.call);
  const Tensor* local_points = std::get_if<Tensor>(&points);
  const Tensor* local_ids = options.ids ? std::get_if<Tensor>(&*options.ids) : nullptr;
  const bool may_stream = local_points != nullptr && local_points->data.size() >= kMinSharedBytes &&
                          (!options.ids || local_ids != nullptr);
  if (may_stream && attempt.transport == Transport::kInline) {
    return CreateIndexByStream(attempt, *local_points, local_ids, request);
  }
  Exchange exchange(attempt, /*keeps=*/options.name.empty());
  exchange.AddInput(points, *request.mutable_points(), "points");
  if (options.ids) exchange.AddInput(*options.ids, *request.mutable_ids(), "ids");
  v1::CreateIndexResponse response;
  const absl::Status status = exchange.Call(kCreateIndexMethod, request, response, nullptr);
  // If no memory of the server's can hold the points, or their temporary handle took the room that
  // the rest of the index needs, the stream still takes them to its disk.
  if (absl::IsResourceExhausted(status) && may_stream && attempt.transport != Transport::kShared &&
      !request.points().has_tensor() && !request.points().has_shared()) {
    attempt.session.leases().AwaitReleases(attempt.deadline);
    request.clear_points();
    return CreateIndexByStream(attempt, *local_points, local_ids, request);
  }
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(Index index, AdoptIndex(attempt.session, response.index(), exchange.peer()));
  index.execution = DecodeExecution(response.execution());
  return index;
}

absl::StatusOr<Index> TryUploadBatches(Attempt& attempt, BatchMessages& batches,
                                       const v1::CreateIndexRequest& creation) {
  ASSIGN_OR_RETURN(const Destination to, DestinationOf(attempt, creation.name()));
  v1::UploadRequest start = AnnounceTensor(attempt, batches.spec());
  *start.mutable_header()->mutable_create_index() = creation;
  start.mutable_header()->set_open_ended(true);
  batches.Restart();
  size_t sent = 0;
  const auto next = [&] {
    auto message = batches.Next(to.chunk_bytes);
    if (attempt.call.on_progress && message.ok() && *message) {
      attempt.call.on_progress(sent += (*message)->Length(), 0);
    }
    return message;
  };
  v1::UploadResponse response;
  std::string peer;
  const absl::Status status =
      to.connection.Send(kUploadMethod, SerializeMessage(start), next, Connection::Pace::kMayPause,
                         to.chunk_bytes, response, attempt.deadline, &peer);
  attempt.repeatable = batches.can_restart();
  RETURN_IF_ERROR(status);
  return AdoptIndex(attempt.session, response.index(), peer);
}

// A call with no tensors. It goes to the index's server if `name` is a handle, and else to any.
absl::Status CallAboutIndex(Attempt& attempt, const char* method, const std::string& name,
                            const Message& request, Message& response) {
  attempt.transport = Transport::kInline;
  Exchange exchange(attempt, /*keeps=*/false);
  exchange.AddHandle(name);
  return exchange.Call(method, request, response, nullptr);
}

}  // namespace

absl::StatusOr<Index> Client::CreateIndex(const Input& points, const CreateIndexOptions& options,
                                          const CallOptions& call) const {
  const Change change(options.if_generation);
  return session_->Retry(
      call, [&](Attempt& attempt) { return TryCreateIndex(attempt, points, options, change); });
}

absl::StatusOr<Index> Client::CreateIndexFromBatches(const BatchSource& source,
                                                     const CreateIndexOptions& options,
                                                     const CallOptions& call) const {
  if (options.ids) return Invalid("options.ids is set; give each batch its own ids instead");
  ASSIGN_OR_RETURN(BatchMessages batches, BatchMessages::Start(source));
  const Change change(options.if_generation);
  return session_->Retry(call, [&](Attempt& attempt) {
    return TryUploadBatches(attempt, batches, EncodeCreation(options, change, call));
  });
}

absl::StatusOr<IndexInfo> Client::GetIndex(const std::string& name, const CallOptions& call) const {
  v1::GetIndexRequest request;
  request.set_name(name);
  v1::GetIndexResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    return CallAboutIndex(attempt, kGetIndexMethod, name, request, response);
  }));
  return DecodeIndexInfo(response.index());
}

absl::Status Client::DeleteIndexIf(const std::string& name, std::optional<uint64_t> if_generation,
                                   const CallOptions& call) const {
  const Change change(if_generation);
  return session_->Retry(call, [&](Attempt& attempt) {
    v1::DeleteIndexRequest request;
    request.set_name(name);
    change.Encode(*request.mutable_change());
    v1::DeleteIndexResponse response;
    return CallAboutIndex(attempt, kDeleteIndexMethod, name, request, response);
  });
}

absl::StatusOr<std::vector<IndexInfo>> Client::ListIndexesWithPrefix(
    const std::string& prefix, const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) -> absl::StatusOr<std::vector<IndexInfo>> {
    std::vector<IndexInfo> indexes;
    v1::ListIndexesRequest request;
    request.set_prefix(prefix);
    request.set_page_size(kIndexPageSize);
    do {
      v1::ListIndexesResponse page;
      RETURN_IF_ERROR(
          session_->balanced().Call(kListIndexesMethod, request, page, attempt.deadline));
      for (const v1::Index& index : page.indexes()) {
        ASSIGN_OR_RETURN(indexes.emplace_back(), DecodeIndexInfo(index));
      }
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return indexes;
  });
}

}  // namespace clserve
