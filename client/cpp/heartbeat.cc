#include "client/cpp/heartbeat.h"

#include "client/cpp/policy.h"

namespace clserve::client_internal {

Heartbeat::Heartbeat(StreamingCall& call) : thread_([this, &call] { BeatUntilStopped(call); }) {}

Heartbeat::~Heartbeat() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  stopped_.notify_one();
}

void Heartbeat::SetBeating(bool beating) {
  const MutexLock lock(mutex_);
  beating_ = beating;
}

void Heartbeat::BeatUntilStopped(StreamingCall& call) {
  const grpc::Slice nothing;
  const grpc::ByteBuffer empty_message(&nothing, 1);
  MutexLock lock(mutex_);
  while (!stopping_) {
    const bool is_due =
        !lock.WaitUntil(stopped_, std::chrono::steady_clock::now() + kHeartbeatTime);
    if (is_due && beating_ && !call.Write(empty_message)) return;
  }
}

}  // namespace clserve::client_internal
