#include "server/rpc/transport/dispatcher.h"

#include <grpcpp/grpcpp.h>

#include "proto/wire.h"
#include "server/base/periodic.h"
#include "server/cluster/group.h"
#include "server/rpc/methods/methods.h"
#include "server/rpc/transport/call_log.h"
#include "server/rpc/transport/call_registry.h"
#include "server/rpc/transport/listener.h"

namespace clserve {
namespace {

constexpr const char* kUnknownOperation = "unknown";
constexpr std::chrono::milliseconds kStallCheckPeriod(500);
constexpr std::chrono::milliseconds kPeerCheckPeriod(500);
// When the server stops, this lets refusals and the last replies out before the connections close.
constexpr std::chrono::seconds kTimeForLastReplies(1);
// How many requests for a new call are kept waiting in gRPC, so that it can hand over a burst at
// once. There may be up to twice as many.
constexpr int kPendingAccepts = 128;

std::vector<Method> AllMethods() {
  std::vector<Method> all;
  for (const auto& group : {OperationMethods(), IndexMethods(), RowMethods(), TransferMethods(),
                            InfoMethods(), GroupMethods(), StandardMethods()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

class GrpcEventQueue final : public EventQueue {
 public:
  explicit GrpcEventQueue(grpc::CompletionQueue& queue) : queue_(queue) {}

  bool Next(absl::FunctionRef<void()> first, bool wait, Event& event) override {
    const gpr_timespec deadline =
        wait ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : gpr_time_0(GPR_CLOCK_MONOTONIC);
    return queue_.DoThenAsyncNext(first, &event.tag, &event.ok, deadline) !=
           grpc::CompletionQueue::SHUTDOWN;
  }
  void Shutdown() override { queue_.Shutdown(); }

 private:
  grpc::CompletionQueue& queue_;
};

class GrpcDispatcher final : public Dispatcher {
 public:
  // Adds its service and its queue to `builder`.
  GrpcDispatcher(Options options, Services services, MessageMemory& memory, Metrics& metrics,
                 grpc::ServerBuilder& builder)
      : options_(std::move(options)),
        services_(std::move(services)),
        memory_(memory),
        metrics_(metrics),
        queue_(builder.AddCompletionQueue()) {
    for (const Method& method : AllMethods()) methods_.emplace(method.path, method);
    builder.RegisterAsyncGenericService(&service_);
  }

  ~GrpcDispatcher() override {
    listener_.reset();
    if (server_ != nullptr) {
      close_connections_at_ = Clock::now() + kTimeForLastReplies;
      server_->Shutdown(std::chrono::system_clock::now() + kTimeForLastReplies);
      MutexLock lock(mutex_);
      while (coroutines_ > 0) lock.Wait(coroutine_ended_);
    }
  }

  absl::Status Listen(grpc::ServerBuilder& builder, std::unique_ptr<Listener::Acceptor> acceptor) {
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    for (int i = 0; i < kPendingAccepts; ++i) ServeCalls();
    if (services_.group != nullptr) {
      peer_check_.emplace(kPeerCheckPeriod, [this] { services_.group->CheckPeers(*queue_); });
    }
    ASSIGN_OR_RETURN(listener_, Listener::Start(std::move(options_.port.sockets),
                                                std::move(acceptor), connections_));
    return absl::OkStatus();
  }

  size_t calls() const override { return calls_.size(); }
  void WaitForCalls(Duration timeout) override { calls_.WaitUntilEmpty(timeout); }

 private:
  void EndStalledCalls() {
    memory_.RefuseLongWaits();
    const absl::Status progress = calls_.CancelStalled(options_.message_timeout);
    if (!progress.ok()) services_.health.Break(progress);
    // gRPC's shutdown would wait for ever for a write to a client that has stopped reading.
    if (Clock::now() > close_connections_at_.load()) connections_.CloseAll();
  }

  // Serves one call after another. It starts a helper only when too few wait for a call, so that a
  // lone caller does not wait for that.
  Detached ServeCalls() {
    CountCoroutines(+1);
    do {
      GrpcCall call(shared_);
      ++pending_accepts_;
      const absl::Status accepted = co_await call.Accept(service_);
      if (!accepted.ok()) break;
      if (--pending_accepts_ < kPendingAccepts) ServeCalls();
      (co_await Serve(call)).IgnoreError();
    } while (pending_accepts_ < 2 * kPendingAccepts);
    CountCoroutines(-1);
  }

  Task<> Serve(GrpcCall& call) {
    const Clock::time_point start = Clock::now();
    const auto found = methods_.find(call.method());
    const Method* method = found == methods_.end() ? nullptr : &found->second;
    absl::Status status = Admit(call, method);
    const bool admitted = status.ok();
    if (admitted) status = co_await method->handler(call, services_);

    CallRecord record = call.record();
    record.operation = method == nullptr ? kUnknownOperation : method->name();
    record.code = status.code();
    record.seconds = SecondsSince(start);
    metrics_.Record(record);
    // A watch of the server's health lasts for as long as its client likes.
    const bool is_watch = admitted && method->kind == CallKind::kHealthWatch;
    LogCall(call, record, status, is_watch ? Duration(0) : options_.slow_call);

    (co_await call.End(status)).IgnoreError();
    if (admitted) calls_.Remove(call, method->kind);
    co_return status;
  }

  // Decides from the headers alone, so a refusal costs no memory.
  absl::Status Admit(GrpcCall& call, const Method* method) {
    if (method == nullptr) {
      return absl::UnimplementedError("there is no method " + QuoteForMessage(call.method()));
    }
    if (!IsHealth(method->kind)) {
      ASSIGN_OR_RETURN(const Permissions* permissions,
                       options_.authenticator.Authenticate(call.Header(kAuthorizationKey)));
      RETURN_IF_ERROR(
          call.SetCaller(*permissions, /*small_request=*/method->kind == CallKind::kLease));
    }
    return calls_.Add(call, method->kind);
  }

  void CountCoroutines(int change) {
    const MutexLock lock(mutex_);
    coroutines_ += change;
    if (coroutines_ == 0) coroutine_ended_.notify_all();
  }

  Options options_;
  Services services_;
  MessageMemory& memory_;
  Metrics& metrics_;
  absl::flat_hash_map<std::string, Method> methods_;
  ConnectionTable connections_;
  ReadMonitor reads_{memory_};

  Mutex mutex_;
  std::condition_variable coroutine_ended_;
  int coroutines_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<int> pending_accepts_ = 0;
  std::atomic<Clock::time_point> close_connections_at_ = Clock::time_point::max();

  // The pollers must stop before the server is destroyed, and the server before its queue.
  grpc::AsyncGenericService service_;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  const GrpcCall::Shared shared_{*queue_, memory_, reads_, connections_, services_.pool};
  std::unique_ptr<grpc::Server> server_;
  GrpcEventQueue events_{*queue_};
  Pollers pollers_{events_};
  CallRegistry calls_{options_.max_calls, services_.health, pollers_};
  std::unique_ptr<Listener> listener_;
  Periodic stall_check_{kStallCheckPeriod, [this] { EndStalledCalls(); }};
  // It stops before the pollers, which go on until the last check has ended.
  std::optional<Periodic> peer_check_;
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
  InitGrpc();
  ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(options.tls));
  grpc::ServerBuilder builder;
  TuneTransport(memory, options.max_connection_age, builder);
  std::unique_ptr<Listener::Acceptor> acceptor =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  auto dispatcher = std::make_unique<GrpcDispatcher>(std::move(options), std::move(services),
                                                     memory, metrics, builder);
  RETURN_IF_ERROR(dispatcher->Listen(builder, std::move(acceptor)));
  return dispatcher;
}

}  // namespace clserve
