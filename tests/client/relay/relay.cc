#include "tests/client/relay/relay.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <thread>

#include "proto/wire.h"

namespace clserve {
namespace {

// Each serves one call at a time.
constexpr int kThreads = 16;

// Waits for the one operation that is pending on `queue`.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

std::vector<std::string> ReadAll(auto& stream, grpc::CompletionQueue& queue) {
  std::vector<std::string> messages;
  while (true) {
    grpc::ByteBuffer buffer;
    stream.Read(&buffer, &queue);
    if (!Await(queue)) return messages;
    grpc::Slice slice;
    buffer.DumpToSingleSlice(&slice);
    messages.emplace_back(slice.begin(), slice.end());
  }
}

void WriteAll(const std::vector<std::string>& messages, auto& stream,
              grpc::CompletionQueue& queue) {
  for (const std::string& message : messages) {
    const grpc::Slice slice(message);
    stream.Write(grpc::ByteBuffer(&slice, 1), &queue);
    if (!Await(queue)) return;
  }
}

}  // namespace

class Relay::Proxy {
 public:
  explicit Proxy(RelayOptions options) : options_(std::move(options)) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    for (const std::string& server : options_.servers) {
      stubs_.emplace_back(
          grpc::CreateCustomChannel(server, grpc::InsecureChannelCredentials(), arguments));
    }
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    builder.SetMaxReceiveMessageSize(-1);
    builder.RegisterAsyncGenericService(&service_);
    for (int i = 0; i < kThreads; ++i) queues_.push_back(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    for (const auto& queue : queues_) {
      threads_.emplace_back([this, &queue] {
        while (ServeOneCall(*queue)) continue;
      });
    }
  }

  ~Proxy() {
    server_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    for (const auto& queue : queues_) {
      queue->Shutdown();
      Await(*queue);
    }
  }

  int port() const { return port_; }

 private:
  bool ServeOneCall(grpc::ServerCompletionQueue& queue) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    service_.RequestCall(&context, &stream, &queue, &queue, &queue);
    if (!Await(queue)) return false;
    const std::string& path = context.method();
    RelayedCall call{.method = path.substr(path.rfind('/') + 1), .peer = context.peer()};
    for (const auto& [key, value] : context.client_metadata()) {
      if (key == kMessageBytesKey)
        call.announced_bytes = std::stoll(std::string(value.begin(), value.end()));
    }
    call.requests = ReadAll(stream, queue);
    absl::Status status = options_.before ? options_.before(call) : absl::OkStatus();
    if (status.ok()) status = Forward(path, call);
    if (status.ok() && options_.after) status = options_.after(call);
    if (status.ok()) WriteAll(call.responses, stream, queue);
    stream.Finish(ToGrpc(status), &queue);
    Await(queue);
    return true;
  }

  absl::Status Forward(const std::string& path, RelayedCall& call) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    if (call.announced_bytes >= 0) {
      context.AddMetadata(kMessageBytesKey, std::to_string(call.announced_bytes));
    }
    const auto stream = stubs_[calls_++ % stubs_.size()].Call(&context, path, &queue, &queue);
    if (Await(queue)) {
      WriteAll(call.requests, *stream, queue);
      stream->WritesDone(&queue);
      Await(queue);
      call.responses = ReadAll(*stream, queue);
    }
    grpc::Status status;
    stream->Finish(&status, &queue);
    Await(queue);
    return FromGrpc(status);
  }

  const RelayOptions options_;
  std::vector<grpc::GenericStub> stubs_;
  std::atomic<size_t> calls_ = 0;
  int port_ = 0;
  grpc::AsyncGenericService service_;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
};

Relay::Relay(RelayOptions options) : proxy_(std::make_unique<Proxy>(std::move(options))) {}

Relay::~Relay() = default;

std::string Relay::address() const { return absl::StrCat("127.0.0.1:", proxy_->port()); }

}  // namespace clserve
