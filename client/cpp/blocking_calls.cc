#include "client/cpp/blocking_calls.h"

#include <grpcpp/channel.h>

#include <atomic>
#include <chrono>

#include "common/host_limits.h"

namespace clserve::client_internal {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kLongestPoll(1000);

std::atomic<int> calls_in_flight = 0;

// Waits for the one operation that `queue` has in progress, and returns whether it succeeded.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

// Whether that operation ended before `limit`, and before another call began.
bool Poll(grpc::CompletionQueue& queue, SteadyClock::time_point limit) {
  void* tag = nullptr;
  bool ok = false;
  while (calls_in_flight == 1 && SteadyClock::now() < limit) {
    if (queue.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
        grpc::CompletionQueue::GOT_EVENT) {
      return true;
    }
  }
  return false;
}

}  // namespace

grpc::Status UnaryCall(const std::shared_ptr<grpc::Channel>& channel, const char* method,
                       grpc::ClientContext& context, const grpc::ByteBuffer& request,
                       grpc::ByteBuffer& response) {
  thread_local SteadyClock::duration last_call{};
  const bool polls = ++calls_in_flight == 1 && HasCoresToSpin() && last_call < kLongestPoll;
  const SteadyClock::time_point start = SteadyClock::now();
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(&context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  if (!polls || !Poll(queue, start + kLongestPoll)) Await(queue);
  last_call = SteadyClock::now() - start;
  --calls_in_flight;
  return status;
}

StreamingCall::StreamingCall(const std::shared_ptr<grpc::Channel>& channel, const char* method,
                             grpc::ClientContext& context)
    : context_(context) {
  // The headers leave with the first message, so starting the call has nothing to wait for.
  context.set_initial_metadata_corked(true);
  call_ = grpc::GenericStub(channel).PrepareCall(&context, method, &queue_);
  call_->StartCall(this);
}

StreamingCall::~StreamingCall() {
  if (finished_) return;
  context_.TryCancel();
  Finish();
}

bool StreamingCall::Write(const grpc::ByteBuffer& message, grpc::WriteOptions options) {
  call_->Write(message, options, this);
  return Await(queue_);
}

bool StreamingCall::WritesDone() {
  call_->WritesDone(this);
  return Await(queue_);
}

bool StreamingCall::Read(grpc::ByteBuffer& message) {
  call_->Read(&message, this);
  return Await(queue_);
}

grpc::Status StreamingCall::Finish() {
  for (grpc::ByteBuffer unread; Read(unread);) unread.Clear();
  grpc::Status status;
  call_->Finish(&status, this);
  Await(queue_);
  finished_ = true;
  return status;
}

}  // namespace clserve::client_internal
