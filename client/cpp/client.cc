// The calls of Client other than the operations, which are in operations.cc.
#include "client/cpp/client.h"

#include "client/cpp/exchange.h"
#include "client/cpp/methods.h"
#include "client/cpp/transfer.h"
#include "clserve/v1/compute.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

constexpr int kMaxStripes = 64;
constexpr int kIndexPageSize = 1000;

absl::StatusOr<Index> AdoptIndex(Session& session, const v1::Index& message,
                                 const std::string& peer) {
  Index index;
  if (!ServerIdOf(message.name()).empty()) {
    index.lease = session.Adopt(message.name(), message.lease_seconds(), peer);
  }
  ASSIGN_OR_RETURN(index.info, DecodeIndexInfo(message));
  return index;
}

// One stream that ends by making the index passes through any load balancer, at any size.
absl::StatusOr<Index> CreateIndexByStream(Attempt& attempt, const Tensor& points, const Tensor* ids,
                                          v1::CreateIndexRequest& request) {
  RETURN_IF_ERROR(CheckTensor(points, "points"));
  if (ids != nullptr) EncodeTensor(*ids, *request.mutable_ids()->mutable_tensor());
  std::string peer;
  ASSIGN_OR_RETURN(const v1::UploadResponse response, StreamToAny(attempt, points, &request, peer));
  return AdoptIndex(attempt.session, response.index(), peer);
}

absl::StatusOr<Index> TryCreateIndex(Attempt& attempt, const Input& points,
                                     const CreateIndexOptions& options) {
  v1::CreateIndexRequest request;
  request.set_name(options.name);
  EncodeIndexOptions(options.options, *request.mutable_options());
  request.set_replace(options.replace);
  request.set_device(attempt.call.device);
  request.set_lease_seconds(attempt.call.lease.count());

  const Tensor* local_points = std::get_if<Tensor>(&points);
  const Tensor* local_ids = options.ids ? std::get_if<Tensor>(&*options.ids) : nullptr;
  if (attempt.transport == Transport::kInline && local_points != nullptr &&
      local_points->data.size() >= kMinSharedBytes && (!options.ids || local_ids != nullptr)) {
    return CreateIndexByStream(attempt, *local_points, local_ids, request);
  }
  Exchange exchange(attempt, /*keeps=*/options.name.empty());
  exchange.AddInput(points, *request.mutable_points(), "points");
  if (options.ids) exchange.AddInput(*options.ids, *request.mutable_ids(), "ids");
  v1::CreateIndexResponse response;
  RETURN_IF_ERROR(exchange.Call(kCreateIndexMethod, request, response, nullptr));
  ASSIGN_OR_RETURN(Index index, AdoptIndex(attempt.session, response.index(), exchange.peer()));
  index.execution = DecodeExecution(response.execution());
  return index;
}

}  // namespace

absl::StatusOr<Client> Client::Create(const ClientOptions& options) {
  if (options.retries < 0) return Invalid("retries is ", options.retries, "; it must be 0 or more");
  if (options.stripes < 1 || options.stripes > kMaxStripes) {
    return Invalid("stripes is ", options.stripes, "; it must be from 1 to ", kMaxStripes);
  }
  ASSIGN_OR_RETURN(Connection connection, Connection::Create(options));
  return Client(std::make_shared<Session>(options, std::move(connection)));
}

absl::StatusOr<Index> Client::CreateIndex(const Input& points, const CreateIndexOptions& options,
                                          const CallOptions& call) const {
  return session_->Retry(
      call, [&](Attempt& attempt) { return TryCreateIndex(attempt, points, options); });
}

absl::Status Client::DeleteIndex(const std::string& name, const CallOptions& call) const {
  v1::DeleteIndexRequest request;
  request.set_name(name);
  return session_->Retry(call, [&](Attempt& attempt) {
    attempt.transport = Transport::kInline;
    Exchange exchange(attempt, /*keeps=*/false);
    exchange.AddHandle(name);
    v1::DeleteIndexResponse response;
    return exchange.Call(kDeleteIndexMethod, request, response, nullptr);
  });
}

absl::StatusOr<std::vector<IndexInfo>> Client::ListIndexes(const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) -> absl::StatusOr<std::vector<IndexInfo>> {
    std::vector<IndexInfo> indexes;
    v1::ListIndexesRequest request;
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

absl::StatusOr<RemoteTensor> Client::Upload(const Tensor& tensor, const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) { return UploadTensor(attempt, tensor); });
}

absl::StatusOr<Tensor> Client::Download(const RemoteTensor& tensor, const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) { return DownloadTensor(attempt, tensor); });
}

absl::StatusOr<Tensor> Client::AllocateShared(TensorSpec spec) const {
  RETURN_IF_ERROR(spec.Validate("spec"));
  const CallOptions call{.transport = Transport::kShared};
  ASSIGN_OR_RETURN(
      Bytes data, session_->Retry(call, [&](Attempt& attempt) -> absl::StatusOr<Bytes> {
        ASSIGN_OR_RETURN(const auto replica, session_->replicas().Home(attempt.deadline));
        attempt.relies_on = replica;
        // An idle region may be that of a server which has since restarted.
        RETURN_IF_ERROR(replica->Confirm(attempt.deadline));
        attempt.relies_on = nullptr;
        ASSIGN_OR_RETURN(const auto facilities, replica->GetFacilities(attempt.deadline));
        return facilities.regions->Allocate(spec.bytes(), attempt.deadline);
      }));
  return Tensor{std::move(spec), std::move(data)};
}

absl::StatusOr<std::vector<DeviceInfo>> Client::ListDevices(const CallOptions& call) const {
  v1::ListDevicesResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    // The figures then leave out what this client has dropped.
    session_->leases().AwaitReleases(attempt.deadline);
    return session_->balanced().Call(kListDevicesMethod, v1::ListDevicesRequest(), response,
                                     attempt.deadline);
  }));
  std::vector<DeviceInfo> devices;
  for (const v1::Device& device : response.devices()) {
    devices.push_back({device.id(), device.name(), device.type(), device.memory_bytes(),
                       device.budget_bytes(), device.used_bytes()});
  }
  return devices;
}

absl::StatusOr<ServerInfo> Client::GetServerInfo(const CallOptions& call) const {
  return session_->Retry(call, [&](Attempt& attempt) {
    session_->leases().AwaitReleases(attempt.deadline);
    return AskServerInfo(session_->balanced(), attempt.deadline);
  });
}

absl::Status Client::CheckHealth(const std::string& service, const CallOptions& call) const {
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  grpc::health::v1::HealthCheckResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    return session_->balanced().Call(kHealthMethod, request, response, attempt.deadline);
  }));
  if (response.status() == grpc::health::v1::HealthCheckResponse::SERVING) return absl::OkStatus();
  return absl::UnavailableError("the server is not serving: it is starting, draining or broken");
}

}  // namespace clserve
