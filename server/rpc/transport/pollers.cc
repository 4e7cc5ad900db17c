#include "server/rpc/transport/pollers.h"

#include <algorithm>

#include "common/host_limits.h"
#include "server/base/task.h"

namespace clserve {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Measured on 16 virtual cores. Eight threads take 10 GB/s of uploads.
constexpr int kMostPollers = 8;
// Long enough for a caller in Python to come back with its next request.
constexpr microseconds kSpin(500);
// A poll that gives no event but takes longer has moved part of a large message.
constexpr microseconds kLongestIdlePoll(10);
constexpr milliseconds kWatchPeriod(1);
constexpr milliseconds kRally(10);
// A lone caller's next call may begin just before its last has ended.
constexpr size_t kCrowd = 3;

}  // namespace

Pollers::Pollers(grpc::CompletionQueue& queue)
    : queue_(queue),
      pollers_(std::clamp(HostCoreLimit() / 2, 2, kMostPollers)),
      spin_(HasCoresToSpin() ? kSpin : microseconds(0)) {
  for (int i = 0; i < pollers_; ++i) threads_.emplace_back([this] { Poll(); });
  threads_.emplace_back([this] { Watch(); });
}

Pollers::~Pollers() {
  queue_.Shutdown();
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  wanted_more_.notify_all();
  had_event_ = true;
  had_event_.notify_one();
}

void Pollers::CountCalls(size_t calls) {
  crowded_ = calls >= kCrowd;
  if (calls >= kCrowd) Rally(static_cast<int>(calls));
}

void Pollers::Rally(int threads) {
  threads = std::min(threads, pollers_);
  rally_ends_ = Clock::now() + kRally;
  if (wanted_ >= threads) return;
  const std::lock_guard lock(mutex_);
  wanted_ = std::max<int>(wanted_, threads);
  wanted_more_.notify_all();
}

void Pollers::Poll() {
  void* tag = nullptr;
  bool ok = false;
  const auto resume_call = [&] {
    if (tag != nullptr) static_cast<Signal<bool>*>(std::exchange(tag, nullptr))->Set(ok);
  };
  Clock::time_point spin_ends;
  for (bool spun_enough = true;;) {
    const bool had_event = tag != nullptr;
    if (had_event && polling_ > wanted_) {
      resume_call();
      RestUntilWanted();
    }
    const bool sleeps = spun_enough || wanted_ > 1;
    const Clock::time_point start = Clock::now();
    // If what a call does next completes at once, this thread gets the event and wakes no other.
    const grpc::CompletionQueue::NextStatus next = queue_.DoThenAsyncNext(
        [&] {
          resume_call();
          if (sleeps) ++asleep_;
        },
        &tag, &ok, sleeps ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : gpr_time_0(GPR_CLOCK_MONOTONIC));
    if (next == grpc::CompletionQueue::SHUTDOWN) return;
    if (sleeps) --asleep_;
    if (tag != nullptr && !had_event_.exchange(true)) had_event_.notify_one();

    const Clock::time_point now = Clock::now();
    const bool found_nothing = !had_event && tag == nullptr;
    if (found_nothing && now - start < kLongestIdlePoll) was_idle_ = true;
    if (!found_nothing) spin_ends = now + spin_;
    spun_enough = found_nothing && now >= spin_ends;
  }
}

void Pollers::RestUntilWanted() {
  std::unique_lock lock(mutex_);
  --polling_;
  wanted_more_.wait(lock, [this] { return stopping_ || polling_ < wanted_; });
  ++polling_;
}

void Pollers::Watch() {
  while (!stopping_) {
    was_idle_ = false;
    std::this_thread::sleep_for(kWatchPeriod);
    if (asleep_ == 0 && !was_idle_) {
      Rally(polling_ + 1);
    } else if (crowded_ || Clock::now() > rally_ends_.load()) {
      if (const std::lock_guard lock(mutex_); !crowded_) wanted_ = 1;
      if (asleep_ > 0 && !had_event_.exchange(false) && !stopping_) had_event_.wait(false);
    }
  }
}

}  // namespace clserve
