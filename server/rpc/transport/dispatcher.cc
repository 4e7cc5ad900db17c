#include "server/rpc/transport/dispatcher.h"

#include <google/protobuf/stubs/logging.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "proto/wire.h"
#include "server/base/log.h"
#include "server/base/refusal.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/transport/grpc_call.h"
#include "server/rpc/transport/pollers.h"

namespace clserve {
namespace {

constexpr const char* kUnknownOperation = "unknown";
// Health checks have an allowance of their own, so that they are answered under any load.
constexpr size_t kMaxHealthCalls = 1024;
// A client with a call in progress is pinged after this much silence, and has this long to answer.
constexpr int kPingAfterMs = 10'000;
constexpr int kPingTimeoutMs = 20'000;
// Calls that gRPC can hand over at once.
constexpr int kAccepts = 128;

std::vector<Method> AllMethods() {
  std::vector<Method> all;
  for (const auto& group :
       {OperationMethods(), IndexMethods(), TransferMethods(), InfoMethods(), StandardMethods()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Dispatcher::Options& options) {
  if (options.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      options.tls_client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = options.tls_client_ca;
  tls.pem_key_cert_pairs.push_back({options.tls_key, options.tls_cert});
  return grpc::SslServerCredentials(tls);
}

void TuneTransport(const Dispatcher::Options& options, const MessageMemory& memory,
                   grpc::ServerBuilder& builder) {
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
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
  // A backstop against clients that send more than they announced.
  grpc::ResourceQuota quota;
  builder.SetResourceQuota(quota.Resize(2 * memory.limit_bytes()));
  // Finds clients that vanished without closing their connections.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Clients may ping at any time. KEEPALIVE_PERMIT_WITHOUT_CALLS would allow that too, but would
  // also have the server ping idle clients, which read their connections too seldom to answer.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (options.max_connection_age.count() > 0) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(std::min<double>(options.max_connection_age.count() * 1000, INT_MAX)));
  }
}

void LogFailure(const GrpcCall& call, absl::string_view operation, const absl::Status& status) {
  // The other codes are the caller's affair, and may come by the thousand.
  const bool servers_fault = absl::IsInternal(status) || absl::IsDataLoss(status);
  const LogLevel level = servers_fault ? LogLevel::kError : LogLevel::kDebug;
  if (!IsLogged(level)) return;
  Log(level, "call_failed",
      {{"operation", operation},
       {"code", absl::StatusCodeToString(status.code())},
       {"message", status.message()},
       {"peer", call.peer()}});
}

// Left alone, protobuf prints a line for each string of a client's that is not UTF-8.
void LogForProtobuf(google::protobuf::LogLevel level, const char* /*file*/, int /*line*/,
                    const std::string& message) {
  Log(level == google::protobuf::LOGLEVEL_FATAL ? LogLevel::kError : LogLevel::kDebug, "protobuf",
      {{"message", message}});
}

class GrpcDispatcher final : public Dispatcher {
 public:
  GrpcDispatcher(Options options, Services services, MessageMemory& memory, Metrics& metrics)
      : options_(std::move(options)),
        services_(std::move(services)),
        memory_(memory),
        metrics_(metrics) {
    for (const Method& method : AllMethods()) methods_.emplace(method.path, method);
  }

  ~GrpcDispatcher() override {
    if (server_ != nullptr) {
      // The moment lets refusals and the last replies out before the connections close.
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
      std::unique_lock lock(mutex_);
      call_ended_.wait(lock, [this] { return coroutines_ == 0; });
    }
    pollers_.reset();
    server_.reset();
  }

  absl::Status Listen() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(options_.address, CredentialsFor(options_), &port_);
    builder.RegisterAsyncGenericService(&service_);
    TuneTransport(options_, memory_, builder);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    pollers_.emplace(*queue_);
    if (server_ == nullptr) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", options_.address,
          options_.tls_cert.empty() ? ""
                                    : "; do --tls-cert and --tls-key hold a matching PEM pair?"));
    }
    for (int i = 0; i < kAccepts; ++i) ServeOneCall();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  size_t calls() const override {
    const std::lock_guard lock(mutex_);
    return calls_.size();
  }

  void WaitForCalls(Duration timeout) override {
    std::unique_lock lock(mutex_);
    call_ended_.wait_for(lock, timeout, [this] { return calls_.empty(); });
  }

  void CancelStalledCalls(Duration timeout) override {
    const std::lock_guard lock(mutex_);
    for (GrpcCall* call : calls_) call->CancelIfStalled(timeout);
    for (GrpcCall* call : health_calls_) call->CancelIfStalled(timeout);
  }

 private:
  Detached ServeOneCall() {
    CountCoroutines(+1);
    {
      GrpcCall call(memory_, services_.pool);
      const absl::Status accepted = co_await call.Accept(service_, *queue_);
      if (accepted.ok()) {
        ServeOneCall();
        (co_await Serve(call)).IgnoreError();
      }
    }
    CountCoroutines(-1);
  }

  Task<> Serve(GrpcCall& call) {
    const Clock::time_point start = Clock::now();
    const auto found = methods_.find(call.method());
    const Method* method = found == methods_.end() ? nullptr : &found->second;
    absl::Status status = Admit(call, method);
    if (status.ok()) status = co_await method->handler(call, services_);

    CallRecord record = call.record();
    record.operation = method == nullptr ? kUnknownOperation : method->name();
    record.code = status.code();
    record.seconds = SecondsSince(start);
    metrics_.Record(record);
    if (!status.ok()) LogFailure(call, record.operation, status);

    (co_await call.End(status)).IgnoreError();
    const std::lock_guard lock(mutex_);
    health_calls_.erase(&call);
    if (calls_.erase(&call) != 0 && calls_.empty()) call_ended_.notify_all();
    pollers_->CountCalls(calls_.size());
    co_return status;
  }

  // Decides from the headers alone, so a refusal costs no memory.
  absl::Status Admit(GrpcCall& call, const Method* method) {
    if (method == nullptr) {
      return absl::UnimplementedError("there is no method " + QuoteForMessage(call.method()));
    }
    if (!method->is_health) {
      ASSIGN_OR_RETURN(const Permissions* permissions,
                       options_.authenticator.Authenticate(call.Header(kAuthorizationKey)));
      RETURN_IF_ERROR(call.Admit(*permissions));
    }
    // Under the lock, so that a drain that sees no call will never see another.
    const std::lock_guard lock(mutex_);
    if (!method->is_health) RETURN_IF_ERROR(services_.health.CheckServing());
    auto& admitted = method->is_health ? health_calls_ : calls_;
    const size_t limit = method->is_health ? kMaxHealthCalls : options_.max_calls;
    if (admitted.size() >= limit) {
      return Busy("the server is at its limit of ", limit, " calls");
    }
    admitted.insert(&call);
    pollers_->CountCalls(calls_.size());
    return absl::OkStatus();
  }

  void CountCoroutines(int change) {
    const std::lock_guard lock(mutex_);
    coroutines_ += change;
    if (coroutines_ == 0) call_ended_.notify_all();
  }

  const Options options_;
  Services services_;
  MessageMemory& memory_;
  Metrics& metrics_;
  absl::flat_hash_map<std::string, Method> methods_;

  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  std::optional<Pollers> pollers_;

  mutable std::mutex mutex_;
  std::condition_variable call_ended_;
  absl::flat_hash_set<GrpcCall*> calls_;
  absl::flat_hash_set<GrpcCall*> health_calls_;
  int coroutines_ = 0;
};

}  // namespace

std::vector<std::string> Dispatcher::OperationNames() {
  std::vector<std::string> names = {kUnknownOperation};
  for (const Method& method : AllMethods()) names.emplace_back(method.name());
  return names;
}

absl::StatusOr<std::unique_ptr<Dispatcher>> Dispatcher::Start(Options options, Services services,
                                                              MessageMemory& memory,
                                                              Metrics& metrics) {
  // Never balanced: when its last user goes, gRPC waits up to ten seconds for a poller of its own.
  grpc_init();
  google::protobuf::SetLogHandler(LogForProtobuf);
  auto dispatcher =
      std::make_unique<GrpcDispatcher>(std::move(options), std::move(services), memory, metrics);
  RETURN_IF_ERROR(dispatcher->Listen());
  return dispatcher;
}

}  // namespace clserve
