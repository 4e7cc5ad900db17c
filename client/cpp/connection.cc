#include "client/cpp/connection.h"

#include <grpc/grpc.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "client/cpp/blocking_calls.h"
#include "client/cpp/heartbeat.h"
#include "client/cpp/policy.h"
#include "common/credential_file.h"
#include "common/target.h"
#include "proto/chunk.h"
#include "proto/wire.h"

namespace clserve::client_internal {
namespace {

// The tags and lengths around the fields of a chunk take no more than this.
constexpr size_t kFramingBytes = 16;
constexpr Seconds kShortestKeepalive{1};
constexpr Seconds kLongestKeepalive = std::chrono::hours(24);

absl::StatusOr<std::string> ReadPem(const char* field, const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadCredentialFile(field, path));
  if (text.empty() || absl::StrContains(text, "-----BEGIN ")) return text;
  return Invalid(field, " '", path, "' is not a PEM file");
}

bool UsesTls(const ClientOptions& options) {
  return options.tls || !options.tls_ca.empty() || !options.tls_cert.empty();
}

absl::Status CheckToken(const ClientOptions& options) {
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return Invalid("token has a space, a control character or one beyond ASCII");
  }
  if (options.token.empty() || UsesTls(options) || options.insecure ||
      IsOnThisHost(options.server)) {
    return absl::OkStatus();
  }
  return Invalid("the token would travel to ", options.server,
                 " unencrypted; use TLS, or on a network that you trust set the option insecure "
                 "(for the programs, --insecure or CLSERVE_CLIENT_INSECURE=1)");
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> LoadCredentials(
    const ClientOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return Invalid("only one of tls_cert and tls_key is set; mutual TLS needs both");
  }
  if (!UsesTls(options)) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem("tls_ca", options.tls_ca));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem("tls_cert", options.tls_cert));
  ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem("tls_key", options.tls_key));
  return grpc::SslCredentials(pem);
}

absl::Status CheckMessageSize(size_t bytes) {
  if (bytes < std::numeric_limits<int>::max()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has ", FormatBytes(bytes), "; a message must be under 2 GiB, so use a stream"));
}

// When its last channel goes, gRPC stops its threads. That takes milliseconds, and at times ten
// seconds. So one channel stays for good. It is never used, and so never connects.
void KeepGrpcRunning() {
  [[maybe_unused]] static const auto* const unused_channel =
      new std::shared_ptr(grpc::CreateChannel("unix:unused", grpc::InsecureChannelCredentials()));
}

absl::Status AsBadResponse(const absl::Status& status) {
  return status.ok() ? status : absl::InternalError(status.message());
}

}  // namespace

absl::StatusOr<Connection> Connection::Create(const ClientOptions& options) {
  if (options.server.empty()) return Invalid("server is empty; give HOST:PORT or a gRPC target");
  RETURN_IF_ERROR(CheckToken(options));
  if (const double seconds = options.keepalive.count();
      !(seconds >= kShortestKeepalive.count() && seconds <= kLongestKeepalive.count())) {
    return Invalid("keepalive is ", seconds, " seconds; it must be from 1 second to a day");
  }
  KeepGrpcRunning();
  Connection connection;
  connection.server_ = options.server;
  connection.keepalive_ = std::chrono::ceil<std::chrono::milliseconds>(options.keepalive);
  if (!options.token.empty()) connection.authorization_ = kBearerPrefix + options.token;
  ASSIGN_OR_RETURN(connection.credentials_, LoadCredentials(options));
  connection.Open(options.server);
  return connection;
}

Connection Connection::To(const std::string& address) const {
  Connection direct = *this;
  direct.Open(address);
  return direct;
}

void Connection::Open(const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Session::Retry makes the retries, since they must repeat a call's transfers too.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  const auto set_time = [&](const char* key, std::chrono::milliseconds time) {
    arguments.SetInt(key, static_cast<int>(time.count()));
  };
  set_time(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kFirstReconnectPause);
  set_time(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestReconnectPause);
  // Despite its name, this is how long an attempt to connect may take.
  set_time(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, keepalive_ / 2);
  set_time(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_);
  set_time(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive_);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Idle connections ping too. A retry would otherwise wait anew on each one to a frozen server.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  set_time(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kLongestReconnectPause);
  const bool is_direct = target != server_;
  if (const std::string authority = AuthorityOf(server_); is_direct && !authority.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, authority);
  }
  // no_proxy lists names, and would not match the address that one stands for.
  if (is_direct || IsOnThisHost(server_)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  has_answered_ = std::make_shared<std::atomic<bool>>(false);
  channel_ = grpc::CreateCustomChannel(target, credentials_, arguments);
}

void Connection::Prepare(grpc::ClientContext& context, size_t message_bytes,
                         Deadline deadline) const {
  context.set_deadline(deadline);
  context.AddMetadata(kMessageBytesKey, std::to_string(message_bytes));
  if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
}

absl::Status Connection::OutcomeOf(const grpc::Status& ended,
                                   const grpc::ClientContext& context) const {
  absl::Status status = FromGrpc(ended);
  // gRPC gives these when a server that is stopping, or a proxy that has lost its server, drops a
  // call. Like a broken connection, that is worth another try.
  if (absl::IsCancelled(status) || absl::IsUnknown(status)) {
    status =
        absl::UnavailableError(absl::StrCat("the other side dropped the call: ", status.message()));
  }
  if (!has_answered() && (status.ok() || connected())) *has_answered_ = true;
  if (!absl::IsUnavailable(status)) return status;
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto advice = trailers.find(kRetryKey); advice != trailers.end()) {
    status.SetPayload(advice->second == kRetryElsewhere ? kNotServingMark : kBusyMark,
                      absl::Cord());
    return status;
  }
  if (connected()) return status;
  return absl::UnavailableError(absl::StrCat("cannot reach ", server_, ": ", status.message()));
}

absl::Status Connection::Call(const char* method, const Message& request, Message& response,
                              Deadline deadline, std::string* peer) const {
  RETURN_IF_ERROR(CheckMessageSize(request.ByteSizeLong()));
  const grpc::ByteBuffer sent = SerializeMessage(request);
  grpc::ClientContext context;
  Prepare(context, sent.Length(), deadline);
  grpc::ByteBuffer received;
  RETURN_IF_ERROR(OutcomeOf(UnaryCall(channel_, method, context, sent, received), context));
  if (peer != nullptr) *peer = context.peer();
  return AsBadResponse(ParseMessage(received, response));
}

absl::Status Connection::Send(const char* method, const grpc::ByteBuffer& first,
                              const MessageSource& rest, Pace pace, size_t chunk_bytes,
                              Message& response, Deadline deadline, std::string* peer) const {
  const size_t largest = std::max(first.Length(), chunk_bytes + kFramingBytes);
  RETURN_IF_ERROR(CheckMessageSize(largest));
  grpc::ClientContext context;
  Prepare(context, largest, deadline);
  StreamingCall call(channel_, method, context);
  std::optional<Heartbeat> heartbeat;
  if (pace == Pace::kMayPause) heartbeat.emplace(call);
  grpc::ByteBuffer received;
  for (std::optional<grpc::ByteBuffer> message = first; call.Write(*message);) {
    ASSIGN_OR_RETURN(message, heartbeat ? heartbeat->During(rest) : rest());
    if (!message) {
      call.WritesDone();
      break;
    }
  }
  call.Read(received);
  RETURN_IF_ERROR(OutcomeOf(call.Finish(), context));
  if (peer != nullptr) *peer = context.peer();
  return AsBadResponse(ParseMessage(received, response));
}

absl::Status Connection::ReceiveEach(
    const char* method, const Message& request,
    const std::function<absl::Status(grpc::ByteBuffer&)>& on_message, Deadline deadline) const {
  grpc::ByteBuffer message = SerializeMessage(request);
  grpc::ClientContext context;
  Prepare(context, message.Length(), deadline);
  StreamingCall call(channel_, method, context);
  call.Write(message, grpc::WriteOptions().set_last_message());
  while (call.Read(message)) RETURN_IF_ERROR(on_message(message));
  return OutcomeOf(call.Finish(), context);
}

absl::Status Connection::Receive(const char* method, const Message& request, Message& response,
                                 const std::function<absl::Status(const Bytes&)>& on_data,
                                 Deadline deadline) const {
  const auto take_data = [&](grpc::ByteBuffer& message) -> absl::Status {
    const auto pieces = DecodeChunk(message, response);
    RETURN_IF_ERROR(AsBadResponse(pieces.status()));
    for (const Bytes& piece : *pieces) RETURN_IF_ERROR(on_data(piece));
    return absl::OkStatus();
  };
  return ReceiveEach(method, request, take_data, deadline);
}

bool Connection::connected() const { return channel_->GetState(false) == GRPC_CHANNEL_READY; }

bool Connection::BackOff(int retry, Deadline deadline) const {
  thread_local std::minstd_rand random(std::random_device{}());
  const Seconds pause = std::min<Seconds>(kFirstPause * std::exp2(retry), kLongestPause) *
                        std::uniform_real_distribution(0.75, 1.25)(random);
  const Deadline until = std::min(DeadlineAfter(pause), deadline);
  if (connected()) {
    std::this_thread::sleep_until(until);
  } else {
    // Unlike a sleep, this drives gRPC's attempts to connect.
    channel_->WaitForConnected(until);
  }
  return Deadline::clock::now() < deadline;
}

}  // namespace clserve::client_internal
