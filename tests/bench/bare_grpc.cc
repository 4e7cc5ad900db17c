// A gRPC server that does no work: the ceiling for clserved's small calls. It reads one message of
// any call and gives a fixed reply, which for Histogram is as large as a real one of 256 bins.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "clserve/v1/histogram.pb.h"

namespace {

grpc::Slice HistogramReply() {
  constexpr int kBins = 256;
  clserve::v1::HistogramResponse response;
  clserve::v1::Tensor& counts = *response.mutable_counts()->mutable_tensor();
  counts.set_dtype(clserve::v1::DATA_TYPE_UINT64);
  counts.add_shape(kBins);
  counts.mutable_data()->resize(kBins * sizeof(uint64_t));
  return {response.SerializeAsString()};
}

// Serves one call after another. Its address is the tag of its events.
class Slot {
 public:
  Slot(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    Listen();
  }

  void Advance(bool ok) {
    if (!ok || state_ == State::kReplying) {
      Listen();
    } else if (state_ == State::kListening) {
      state_ = State::kReading;
      call_->stream.Read(&call_->request, this);
    } else {
      state_ = State::kReplying;
      const bool is_histogram = call_->context.method().ends_with("/Histogram");
      const grpc::Slice reply = is_histogram ? histogram_ : grpc::Slice();
      call_->stream.WriteAndFinish(grpc::ByteBuffer(&reply, 1), {}, grpc::Status::OK, this);
    }
  }

 private:
  enum class State { kListening, kReading, kReplying };

  struct Call {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  void Listen() {
    state_ = State::kListening;
    call_ = std::make_unique<Call>();
    service_.RequestCall(&call_->context, &call_->stream, &queue_, &queue_, this);
  }

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  const grpc::Slice histogram_ = HistogramReply();
  State state_ = State::kListening;
  std::unique_ptr<Call> call_;
};

void Serve(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) {
  constexpr int kSlots = 64;
  std::vector<std::unique_ptr<Slot>> slots(kSlots);
  for (auto& slot : slots) slot = std::make_unique<Slot>(service, queue);
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) static_cast<Slot*>(tag)->Advance(ok);
}

}  // namespace

int main() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterAsyncGenericService(&service);
  // Half of the cores are left to the clients.
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
      (std::thread::hardware_concurrency() + 1) / 2);
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return 1;

  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues) threads.emplace_back(Serve, std::ref(service), std::ref(*queue));
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
}
