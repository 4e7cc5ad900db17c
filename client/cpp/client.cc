// The calls of Client that move tensors or ask about the server. The operations are in steps/, and
// the calls on indexes in indexes.cc, rows.cc and write_rows.cc.
#include "client/cpp/client.h"

#include "client/cpp/methods.h"
#include "client/cpp/transfer.h"
#include "clserve/v1/compute.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire.h"

namespace clserve {

using namespace client_internal;

namespace {

constexpr int kMaxStripes = 64;

}  // namespace

absl::StatusOr<Client> Client::Create(const ClientOptions& options) {
  if (options.retries < 0) return Invalid("retries is ", options.retries, "; it must be 0 or more");
  if (options.stripes < 1 || options.stripes > kMaxStripes) {
    return Invalid("stripes is ", options.stripes, "; it must be from 1 to ", kMaxStripes);
  }
  ASSIGN_OR_RETURN(Connection connection, Connection::Create(options));
  return Client(MakeSharedInThisProcess<Session>(options, std::move(connection)));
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
        ASSIGN_OR_RETURN(const auto capabilities, replica->GetCapabilities(attempt.deadline));
        return capabilities.regions->Allocate(spec.bytes(), attempt.deadline);
      }));
  return Tensor{std::move(spec), std::move(data)};
}

absl::StatusOr<std::vector<DeviceInfo>> Client::ListDevices(const CallOptions& call) const {
  v1::ListDevicesResponse response;
  RETURN_IF_ERROR(session_->Retry(call, [&](Attempt& attempt) {
    // The memory in use should not count tensors that this client has already dropped.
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
