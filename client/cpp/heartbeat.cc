#include "client/cpp/heartbeat.h"

#include "client/cpp/policy.h"

namespace clserve::client_internal {

Heartbeat::Heartbeat(StreamingCall& call)
    : thread_([this, &call](const std::stop_token& stop) { BeatUntilStopped(call, stop); }) {}

void Heartbeat::SetBeating(bool beating) {
  const std::lock_guard lock(mutex_);
  beating_ = beating;
}

void Heartbeat::BeatUntilStopped(StreamingCall& call, const std::stop_token& stop) {
  const grpc::Slice nothing;
  const grpc::ByteBuffer empty_message(&nothing, 1);
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, kHeartbeatTime, [&] { return stop.stop_requested(); })) {
    if (beating_ && !call.Write(empty_message)) return;
  }
}

}  // namespace clserve::client_internal
