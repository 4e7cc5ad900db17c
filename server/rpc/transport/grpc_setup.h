// How the server configures gRPC and protobuf.
#pragma once

#include <grpcpp/server_builder.h>

#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/transport/message_memory.h"

namespace clserve {

// PEM text. TLS is off without a certificate.
struct TlsSettings {
  std::string cert;
  std::string key;
  std::string client_ca;
};

// Starts gRPC for the life of the process, and sends its and protobuf's messages to the log.
void InitGrpc();

// INVALID_ARGUMENT if gRPC cannot use the settings.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const TlsSettings& tls);

// A `max_connection_age` of 0 is no limit.
void TuneTransport(const MessageMemory& memory, Duration max_connection_age,
                   grpc::ServerBuilder& builder);

}  // namespace clserve
