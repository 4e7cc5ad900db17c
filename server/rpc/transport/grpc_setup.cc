#include "server/rpc/transport/grpc_setup.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "server/base/id_issuer.h"
#include "server/base/log.h"

namespace clserve {
namespace {

// A client with a call in progress is pinged after this much silence, and has this long to answer.
constexpr int kPingAfterMs = 10'000;
constexpr int kPingTimeoutMs = 20'000;

// Left alone, protobuf prints a line for each string of a client's that is not UTF-8.
void LogForProtobuf(google::protobuf::LogLevel level, const char* /*file*/, int /*line*/,
                    const std::string& message) {
  Log(level == google::protobuf::LOGLEVEL_FATAL ? LogLevel::kError : LogLevel::kDebug, "protobuf",
      {{"message", message}});
}

// Left alone, gRPC writes to standard error from the threads that poll the network, and blocks them
// if nobody reads it. Most of its errors are a client's, such as a failed TLS handshake.
void LogForGrpc(gpr_log_func_args* entry) {
  LogLevel level = entry->severity == GPR_LOG_SEVERITY_ERROR ? LogLevel::kWarning : LogLevel::kInfo;
  if (absl::StartsWithIgnoreCase(entry->message, "assertion failed")) level = LogLevel::kError;
  Log(level, "grpc", {{"message", entry->message}});
}

// gRPC reports bad credentials for a port that it opens itself, but not for the connections that it
// is handed. So they are tried on a server that has no methods, a private name, and stops at once.
bool GrpcAccepts(const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix-abstract:clserve-" + IdIssuer().server_id(), credentials);
  grpc::AsyncGenericService service;
  builder.RegisterAsyncGenericService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server != nullptr) server->Shutdown(std::chrono::system_clock::now());
  queue->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
  }
  return server != nullptr;
}

}  // namespace

void InitGrpc() {
  // Never balanced: when its last user goes, gRPC waits up to ten seconds for a poller of its own.
  grpc_init();
  gpr_set_log_function(LogForGrpc);
  google::protobuf::SetLogHandler(LogForProtobuf);
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const TlsSettings& tls) {
  if (tls.cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_ca;
  options.pem_key_cert_pairs.push_back({tls.key, tls.cert});
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::SslServerCredentials(options);
  if (GrpcAccepts(credentials)) return credentials;
  return Invalid("cannot set up TLS; do --tls-cert and --tls-key hold a matching PEM pair",
                 tls.client_ca.empty() ? "?" : ", and --tls-client-ca a PEM certificate?");
}

void TuneTransport(const MessageMemory& memory, Duration max_connection_age,
                   grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // With probing, gRPC widens the windows until unread calls fill the memory.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(memory.window_bytes()));
  // GrpcCall checks sizes, with a better message; gRPC too would only check after buffering.
  builder.SetMaxReceiveMessageSize(-1);
  // A small compressed message could unpack to any size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // A backstop behind ReadMonitor. Past it gRPC cancels calls at random.
  grpc::ResourceQuota quota;
  builder.SetResourceQuota(quota.Resize(2 * memory.limit_bytes()));
  // Finds clients that vanished without closing their connections.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Clients may ping at any time. KEEPALIVE_PERMIT_WITHOUT_CALLS would allow that too, but would
  // also have the server ping idle clients, which read their connections too seldom to answer.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (max_connection_age.count() > 0) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(std::min<double>(max_connection_age.count() * 1000, INT_MAX)));
  }
}

}  // namespace clserve
