// gRPC's health and reflection services. Its own implementations would bypass authentication, poll
// from threads of their own, and leave a generic service out of the list.
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "server/rpc/methods/methods.h"

namespace clserve {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

constexpr const char* kComputeService = "clserve.v1.Compute";

HealthCheckResponse::ServingStatus ServingStatusOf(const std::string& service,
                                                   Health::State state) {
  const auto serving_if = [](bool serving) {
    return serving ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  };
  if (service == "liveness") return serving_if(state != Health::State::kBroken);
  if (service.empty() || service == kComputeService) {
    return serving_if(state == Health::State::kServing);
  }
  return HealthCheckResponse::SERVICE_UNKNOWN;
}

absl::Status CheckHealth(const HealthCheckRequest& request, HealthCheckResponse& response,
                         Call& /*call*/, Services& services) {
  response.set_status(ServingStatusOf(request.service(), services.health.state()));
  if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("service is ", QuoteForMessage(request.service()),
                                          "; use '', '", kComputeService, "' or 'liveness'"));
}

Task<> WatchHealth(Call& call, Services& services) {
  HealthCheckRequest request;
  CO_RETURN_IF_ERROR(co_await call.Read(request));
  HealthCheckResponse response;
  const Bytes no_data;
  while (true) {
    const Health::State state = services.health.state();
    if (response.status() != ServingStatusOf(request.service(), state)) {
      response.set_status(ServingStatusOf(request.service(), state));
      CO_RETURN_IF_ERROR(co_await call.Write(response, no_data));
    }
    if (state > Health::State::kServing) co_return services.health.CheckServing();
    Signal<bool> woken;
    services.health.Watch(woken);
    co_await woken;
    CO_RETURN_IF_ERROR(call.Interrupt());
  }
}

// `file`, then everything that it imports.
void AddFileAndImports(const google::protobuf::FileDescriptor& file,
                       ServerReflectionResponse& response) {
  std::vector files = {&file};
  for (size_t next = 0; next < files.size(); ++next) {
    google::protobuf::FileDescriptorProto described;
    files[next]->CopyTo(&described);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        described.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const auto* import = files[next]->dependency(i);
      if (std::find(files.begin(), files.end(), import) == files.end()) files.push_back(import);
    }
  }
}

ServerReflectionResponse Reflect(const ServerReflectionRequest& request) {
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const char* service :
         {kComputeService, "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}) {
      response.mutable_list_services_response()->add_service()->set_name(service);
    }
    return response;
  }
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  if (request.has_all_extension_numbers_of_type()) {
    // proto3 has no extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else if (const auto* file =
                 request.has_file_by_filename()
                     ? pool.FindFileByName(request.file_by_filename())
                     : pool.FindFileContainingSymbol(request.file_containing_symbol())) {
    AddFileAndImports(*file, response);
  } else {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("no such file or symbol");
  }
  return response;
}

Task<> ServeReflection(Call& call, Services& /*services*/) {
  ServerReflectionRequest request;
  std::vector<Bytes> unused;
  const Bytes no_data;
  while (true) {
    CO_ASSIGN_OR_RETURN(const bool more, co_await call.ReadNext(request, unused));
    if (!more) co_return absl::OkStatus();
    // The reply repeats the request, and parts of it twice.
    const size_t echo_bytes = 2 * request.ByteSizeLong();
    CO_RETURN_IF_ERROR(call.ReserveReply(echo_bytes, 2 * echo_bytes));
    const ServerReflectionResponse response = Reflect(request);
    CO_RETURN_IF_ERROR(co_await call.Write(response, no_data));
  }
}

}  // namespace

std::vector<Method> StandardMethods() {
  return {
      {"/grpc.health.v1.Health/Check",
       AnswerAtOnce<HealthCheckRequest, HealthCheckResponse, CheckHealth>, CallKind::kHealthCheck},
      {"/grpc.health.v1.Health/Watch", WatchHealth, CallKind::kHealthWatch},
      // The two versions have the same messages.
      {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ServeReflection},
      {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ServeReflection},
  };
}

}  // namespace clserve
