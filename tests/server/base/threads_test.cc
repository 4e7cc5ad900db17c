// Coroutines, pollers and the thread pool under many threads.
#include <gtest/gtest.h>

#include <deque>
#include <latch>
#include <new>

#include "server/base/pollers.h"
#include "server/base/task.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace clserve {
namespace {

class FakeQueue final : public EventQueue {
 public:
  void Push(Signal<bool>& signal, bool ok) {
    const MutexLock lock(mutex_);
    events_.push_back({&signal, ok});
    changed_.notify_one();
  }

  bool Next(absl::FunctionRef<void()> first, bool wait, Event& event) override {
    first();
    MutexLock lock(mutex_);
    while (wait && events_.empty() && !shut_down_) lock.Wait(changed_);
    if (events_.empty()) return !shut_down_;
    event = events_.front();
    events_.pop_front();
    return true;
  }

  void Shutdown() override {
    const MutexLock lock(mutex_);
    shut_down_ = true;
    changed_.notify_all();
  }

 private:
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_ ABSL_GUARDED_BY(mutex_);
  bool shut_down_ ABSL_GUARDED_BY(mutex_) = false;
};

Task<absl::StatusOr<bool>> RoundTrip(FakeQueue& queue, bool ok) {
  Signal<bool> ended;
  queue.Push(ended, ok);
  const bool result = co_await ended;
  co_return result;
}

// Counts in a plain variable while it moves between threads, so that ThreadSanitizer sees any
// hand-over that does not order them.
Detached CountTrips(FakeQueue& queue, ThreadPool& pool, int trips, int& count, std::latch& done) {
  for (int trip = 0; trip < trips; ++trip) {
    const absl::StatusOr<bool> ok = co_await RoundTrip(queue, trip % 2 == 0);
    count += static_cast<int>(*ok);
    if (trip % 5 == 0) co_await ResumeOn(pool);
  }
  done.count_down();
}

Detached HoldPoller(Signal<bool>& start, Gate& gate) {
  co_await start;
  gate.Pass();
}

class PollersTest : public testing::TestWithParam</*spins=*/bool> {};

TEST_P(PollersTest, EveryCallIsResumedOnceForEachEvent) {
  for (const int calls : {1, 2, 16}) {
    std::vector<int> counts(calls);
    std::latch done(calls);
    FakeQueue queue;
    ThreadPool pool(4);
    Pollers pollers(queue, /*cores=*/8, GetParam());
    pollers.CountCalls(calls);
    for (int& count : counts) CountTrips(queue, pool, 500, count, done);
    done.wait();
    pollers.CountCalls(0);
    EXPECT_EQ(counts, std::vector<int>(calls, 250));
  }
}

TEST_P(PollersTest, AnotherThreadTakesOverFromOneThatACallHolds) {
  Gate gate;
  Signal<bool> start;
  int count = 0;
  std::latch parked(1);
  std::latch done(1);
  FakeQueue queue;
  ThreadPool pool(1);
  const Pollers pollers(queue, /*cores=*/4, GetParam());
  // A lone caller's events leave one thread polling.
  CountTrips(queue, pool, 200, count, parked);
  parked.wait();

  gate.Close();
  HoldPoller(start, gate);
  queue.Push(start, true);
  EXPECT_TRUE(Eventually([&] { return gate.waiting() == 1; }));
  CountTrips(queue, pool, 2, count, done);
  EXPECT_TRUE(Eventually([&] { return done.try_wait(); }));
  gate.Open();
}

INSTANTIATE_TEST_SUITE_P(SpinningOrNot, PollersTest, testing::Bool());

Task<> ThrowOn(ThreadPool& pool) {
  co_await ResumeOn(pool);
  throw std::bad_alloc();
}

Detached AwaitThrow(ThreadPool& pool, absl::Status& status, std::latch& done) {
  status = co_await ThrowOn(pool);
  done.count_down();
}

TEST(TaskTest, AnExceptionOnAnotherThreadBecomesTheError) {
  std::vector<absl::Status> statuses(200);
  std::latch done(std::ssize(statuses));
  ThreadPool pool(4);
  for (absl::Status& status : statuses) AwaitThrow(pool, status, done);
  done.wait();
  for (const absl::Status& status : statuses) EXPECT_TRUE(absl::IsResourceExhausted(status));
}

TEST(ThreadPoolTest, ASlowTaskHoldsUpNoOtherAndTheDestructorRunsTheRest) {
  Gate gate;
  gate.Close();
  std::atomic<int> ran = 0;
  {
    ThreadPool pool(2);
    pool.Post([&] { gate.Pass(); });
    pool.Post([&] { ++ran; });
    EXPECT_TRUE(Eventually([&] { return ran == 1; }));
    gate.Open();
    for (int i = 0; i < 99; ++i) pool.Post([&] { ++ran; });
  }
  EXPECT_EQ(ran, 100);
}

}  // namespace
}  // namespace clserve
