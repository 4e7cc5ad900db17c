#include "server/base/pollers.h"

#include <algorithm>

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
constexpr milliseconds kSupervisePeriod(1);
constexpr milliseconds kStayScaledUp(10);
// A lone caller's next call may begin just before its last has ended.
constexpr size_t kManyCalls = 3;

}  // namespace

Pollers::Pollers(EventQueue& queue, int cores, bool spins)
    : queue_(queue),
      thread_count_(std::clamp(cores / 2, 2, kMostPollers)),
      spin_(spins ? kSpin : microseconds(0)) {
  for (int i = 0; i < thread_count_; ++i) threads_.emplace_back([this] { Poll(); });
  threads_.emplace_back([this] { Supervise(); });
}

Pollers::~Pollers() {
  queue_.Shutdown();
  const MutexLock lock(mutex_);
  stopping_ = true;
  wanted_more_.notify_all();
  had_event_ = true;
  had_event_.notify_one();
}

void Pollers::CountCalls(size_t calls) {
  many_calls_ = calls >= kManyCalls;
  if (calls >= kManyCalls) ScaleUp(static_cast<int>(calls));
}

void Pollers::ScaleUp(int threads) {
  threads = std::min(threads, thread_count_);
  scale_down_after_ = Clock::now() + kStayScaledUp;
  if (wanted_ >= threads) return;
  const MutexLock lock(mutex_);
  wanted_ = std::max<int>(wanted_, threads);
  wanted_more_.notify_all();
}

void Pollers::Poll() {
  EventQueue::Event event;
  const auto resume_call = [&] {
    if (event.tag != nullptr)
      static_cast<Signal<bool>*>(std::exchange(event.tag, nullptr))->Set(event.ok);
  };
  Clock::time_point spin_ends;
  for (bool spun_enough = true;;) {
    const bool had_event = event.tag != nullptr;
    if (had_event && polling_ > wanted_) {
      resume_call();
      ParkUntilWanted();
    }
    const bool sleeps = spun_enough || wanted_ > 1;
    const Clock::time_point start = Clock::now();
    // If what a call does next completes at once, this thread gets the event and wakes no other.
    const auto before_waiting = [&] {
      resume_call();
      if (sleeps) ++asleep_;
    };
    if (!queue_.Next(before_waiting, /*wait=*/sleeps, event)) return;
    if (sleeps) --asleep_;
    if (event.tag != nullptr && !had_event_.exchange(true)) had_event_.notify_one();

    const Clock::time_point now = Clock::now();
    const bool found_nothing = !had_event && event.tag == nullptr;
    if (found_nothing && now - start < kLongestIdlePoll) was_idle_ = true;
    if (!found_nothing) spin_ends = now + spin_;
    spun_enough = found_nothing && now >= spin_ends;
  }
}

void Pollers::ParkUntilWanted() {
  MutexLock lock(mutex_);
  --polling_;
  while (!stopping_ && polling_ >= wanted_) lock.Wait(wanted_more_);
  ++polling_;
}

void Pollers::Supervise() {
  while (!stopping_) {
    was_idle_ = false;
    std::this_thread::sleep_for(kSupervisePeriod);
    if (asleep_ == 0 && !was_idle_) {
      ScaleUp(polling_ + 1);
    } else if (many_calls_ || Clock::now() > scale_down_after_.load()) {
      if (const MutexLock lock(mutex_); !many_calls_) wanted_ = 1;
      if (asleep_ > 0 && !had_event_.exchange(false) && !stopping_) had_event_.wait(false);
    }
  }
}

}  // namespace clserve
