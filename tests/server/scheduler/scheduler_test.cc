#include "server/scheduler/scheduler.h"

#include <deque>
#include <future>
#include <set>

#include "absl/strings/str_split.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

constexpr double kShort = 1e-3;
constexpr double kMedium = 0.1;
constexpr double kLong = 1;

// Returns its input, after `before` has had its say.
struct Echo final : Operation {
  std::vector<TensorSpec> OutputSpecs() const override { return {spec}; }
  double ExtraSeconds(const DeviceFacts& /*facts*/) const override { return seconds; }
  std::string RowwiseKey() const override { return key; }
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, Operation::PlanMemory(device, inputs, outputs));
    need.Add(extra);
    return need;
  }
  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(const Buffer buffer, inputs[0]->On(queue));
    if (before) RETURN_IF_ERROR(before(queue, buffer));
    return Outcome{{Value::OnDevice(inputs[0]->spec(), buffer)}};
  }

  TensorSpec spec;
  double seconds = 0;
  std::string key;
  MemoryNeed extra;
  std::function<absl::Status(CommandQueue&, const Buffer&)> before;
};

class SchedulerTest : public testing::Test {
 protected:
  struct Submitted {
    absl::Status Wait() const { return ended.get(); }
    bool HasEnded() const { return ended.wait_for(Duration(0)) == std::future_status::ready; }
    bool Echoed() const { return Wait().ok() && job.results[0].target->view() == input.view(); }

    Bytes input;
    Job job;
    std::atomic<bool> cancelled = false;
    std::promise<absl::Status> promise;
    std::shared_future<absl::Status> ended = promise.get_future();
  };

  void Start(int devices = 1, size_t max_waiting = 32) {
    machine_.emplace(4 * kMiB, 256 * kMiB, devices, DeviceOptions{.enforce_plans = true});
    scheduler_.emplace(machine_->devices, max_waiting);
  }

  ~SchedulerTest() override {
    gate_.Open();
    for (Submitted& submitted : submitted_) submitted.cancelled = true;
    for (const Submitted& submitted : submitted_) submitted.Wait().IgnoreError();
  }

  Submitted& Submit(double seconds, decltype(Echo::before) before = nullptr, int64_t rows = 7,
                    std::string key = "", MemoryNeed extra = {}) {
    Submitted& submitted = submitted_.emplace_back();
    const Tensor input = PatternTensor(rows, submitted_.size());
    auto echo = std::make_shared<Echo>();
    echo->spec = input.spec;
    echo->seconds = seconds;
    echo->key = std::move(key);
    echo->extra = std::move(extra);
    echo->before = std::move(before);
    submitted.input = input.data;
    submitted.job = {.steps = {{echo, {Value::Borrowing(input)}}},
                     .results = {{.target = Bytes::Allocate(rows)}},
                     .interrupt = [&submitted] {
                       return submitted.cancelled ? absl::CancelledError() : absl::OkStatus();
                     }};
    scheduler_->Submit(submitted.job, [&submitted](absl::Status status) {
      submitted.promise.set_value(std::move(status));
    });
    return submitted;
  }

  // A job that plans `need` besides its input and output.
  Submitted& SubmitNeeding(double seconds, MemoryNeed need,
                           decltype(Echo::before) before = nullptr) {
    return Submit(seconds, std::move(before), 7, "", std::move(need));
  }

  // The same, returning once it has started. It runs tile after tile until it is cancelled.
  Submitted& StartEndless(double seconds, MemoryNeed need = {}) {
    const auto started = std::make_shared<std::atomic<bool>>(false);
    Submitted& endless = SubmitNeeding(
        seconds, std::move(need), [started](CommandQueue& queue, const Buffer&) -> absl::Status {
          for (*started = true;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
            RETURN_IF_ERROR(queue.EndTile());
          }
        });
    EXPECT_TRUE(Eventually([&] { return started->load(); }));
    return endless;
  }

  static void Cancel(Submitted& submitted) {
    submitted.cancelled = true;
    EXPECT_TRUE(absl::IsCancelled(submitted.Wait()));
  }

  size_t Waiting(int device = 0) const { return scheduler_->queues()[device]->waiting(); }

  // Makes a job wait until the gate opens.
  decltype(Echo::before) PassGate() {
    gate_.Close();
    return [this](CommandQueue&, const Buffer&) {
      gate_.Pass();
      return absl::OkStatus();
    };
  }

  // Takes every place for jobs of this length until the gate opens.
  void Occupy(double seconds) {
    const int places = static_cast<int>(kLineRules[LineFor(seconds)].places);
    for (int i = 0; i < places; ++i) {
      // The first may run on the thread that submits it.
      occupiers_.emplace_back([this, seconds] { Submit(seconds, PassGate()); });
      ASSERT_TRUE(Eventually([&] { return gate_.waiting() == i + 1; }));
    }
  }

  Gate gate_;
  std::deque<Submitted> submitted_;
  std::optional<TestDevices> machine_;
  std::optional<Scheduler> scheduler_;
  std::vector<std::jthread> occupiers_;
};

TEST_F(SchedulerTest, ShortJobsPassAFullQueueOfLongOnes) {
  Start(1, /*max_waiting=*/3);
  Occupy(kLong);
  for (int i = 0; i < 3; ++i) Submit(kLong);
  EXPECT_TRUE(FailsWith(Submit(kLong).Wait(), absl::StatusCode::kUnavailable, "queue"));
  EXPECT_TRUE(Submit(0).Echoed());
  EXPECT_TRUE(Submit(kShort).Echoed());
  EXPECT_TRUE(Submit(kLong / 10).Echoed());
}

TEST_F(SchedulerTest, CancelledJobsNeverRun) {
  Start();
  Occupy(kLong);
  std::atomic<int> runs = 0;
  const auto count = [&](CommandQueue&, const Buffer&) {
    ++runs;
    return absl::OkStatus();
  };
  Submitted& swept = Submit(kLong, count);
  Submitted& skipped = Submit(kLong, count);
  swept.cancelled = true;
  scheduler_->queues()[0]->DropUnwanted();
  EXPECT_TRUE(absl::IsCancelled(swept.Wait()));
  skipped.cancelled = true;
  gate_.Open();
  EXPECT_TRUE(absl::IsCancelled(skipped.Wait()));
  EXPECT_EQ(runs, 0);
}

TEST_F(SchedulerTest, ALongJobStopsAtTheNextTileOnceCancelled) {
  Start();
  std::atomic<int> tiles = 0;
  Submitted& endless =
      Submit(kLong, [&](CommandQueue& queue, const Buffer& buffer) -> absl::Status {
        for (;; ++tiles) {
          RETURN_IF_ERROR(queue.Fill(buffer, 0));
          RETURN_IF_ERROR(queue.EndTile());
        }
      });
  ASSERT_TRUE(Eventually([&] { return tiles > 3; }));
  EXPECT_TRUE(Submit(0).Echoed());
  endless.cancelled = true;
  EXPECT_TRUE(absl::IsCancelled(endless.Wait()));
  EXPECT_EQ(machine_->devices[0]->counters().used_bytes, 0);
}

TEST_F(SchedulerTest, WaitingJobsWithOneKeyShareAPass) {
  Start();
  EXPECT_TRUE(Submit(kShort, nullptr, 5, "a").Echoed());
  EXPECT_EQ(submitted_.back().job.execution.batch_size, 1);
  Occupy(kShort);
  std::vector<Submitted*> jobs(9);
  for (int i = 0; i < 9; ++i) jobs[i] = &Submit(kShort, nullptr, i, i % 3 == 0 ? "a" : "b");
  gate_.Open();
  for (int i = 0; i < 9; ++i) {
    EXPECT_TRUE(jobs[i]->Echoed());
    EXPECT_EQ(jobs[i]->job.execution.batch_size, i % 3 == 0 ? 3 : 6);
  }
}

TEST_F(SchedulerTest, ABadOrCancelledJobDoesNotTouchThoseMergedWithIt) {
  Start();
  Occupy(kShort);
  // Only a pass that includes the job of 1,000 rows is that large.
  const auto refuse_large = [](CommandQueue&, const Buffer& rows) {
    return rows.size() >= 1000 ? Invalid("bad row") : absl::OkStatus();
  };
  std::vector<Submitted*> jobs(7);
  for (int i = 0; i < 7; ++i) jobs[i] = &Submit(kShort, refuse_large, i == 4 ? 1000 : 3, "a");
  jobs[0]->cancelled = true;
  gate_.Open();
  EXPECT_TRUE(absl::IsCancelled(jobs[0]->Wait()));
  EXPECT_TRUE(FailsWith(jobs[4]->Wait(), absl::StatusCode::kInvalidArgument, "bad row"));
  for (const int i : {1, 2, 3, 5, 6}) EXPECT_TRUE(jobs[i]->Echoed()) << i;
}

TEST_F(SchedulerTest, WaitingTinyJobsRunTogether) {
  Start();
  Occupy(0);
  const Submitted* jobs[] = {&Submit(0), &Submit(0), &Submit(0)};
  gate_.Open();
  for (const Submitted* submitted : jobs) {
    EXPECT_TRUE(submitted->Echoed());
    EXPECT_EQ(submitted->job.execution.batch_size, 3);
  }
}

TEST_F(SchedulerTest, TinyJobsThatRunTogetherFailOneByOne) {
  Start();
  Occupy(0);
  const auto refuse = [](CommandQueue&, const Buffer&) { return Invalid("bad"); };
  const Submitted* jobs[] = {&Submit(0), &Submit(0, refuse), &Submit(0)};
  gate_.Open();
  EXPECT_TRUE(jobs[0]->Echoed());
  EXPECT_TRUE(absl::IsInvalidArgument(jobs[1]->Wait()));
  EXPECT_TRUE(jobs[2]->Echoed());
}

TEST_F(SchedulerTest, AJobThatOverwritesItsInputNeverReadsItsOwnResult) {
  Start();
  Occupy(0);
  std::vector<uint32_t> seen;
  const auto increment = [&](CommandQueue& queue, const Buffer& word) -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<uint32_t> value, queue.Fetch<uint32_t>(word, 1));
    seen.push_back(value[0]);
    return queue.Fill(word, value[0] + 1);
  };
  Submitted& in_place = Submit(0, increment, sizeof(uint32_t));
  // The job waits behind the gate meanwhile.
  in_place.job.results[0].target = in_place.input;
  const Submitted& bad = Submit(0, [](CommandQueue&, const Buffer&) { return Invalid("bad"); });
  gate_.Open();
  EXPECT_OK(in_place.Wait());
  EXPECT_TRUE(absl::IsInvalidArgument(bad.Wait()));
  EXPECT_THAT(seen, testing::Each(seen.at(0)));
  EXPECT_EQ(*reinterpret_cast<const uint32_t*>(in_place.input.data()), seen.at(0) + 1);
}

TEST_F(SchedulerTest, JobsThatFitOnlyAloneEachRunOnce) {
  Start();
  std::atomic<int> runs = 0;
  const auto take_most = [&](CommandQueue& queue, const Buffer&) {
    ++runs;
    return queue.Allocate(3 * kMiB).status();
  };
  for (const double seconds : {kLong, kLong, kMedium, kShort, kLong, 0.0}) {
    SubmitNeeding(seconds, {.device_bytes = 3 * kMiB}, take_most);
  }
  for (const Submitted& submitted : submitted_) EXPECT_TRUE(submitted.Echoed());
  EXPECT_EQ(runs, 6);
}

TEST_F(SchedulerTest, AJobThatWaitsForMemoryHoldsUpNoneAndLeavesNothingWhenItExpires) {
  Start();
  StartEndless(kLong, {.device_bytes = 2 * kMiB});
  Submitted& needy = SubmitNeeding(kMedium, {.device_bytes = 3 * kMiB});
  const auto expect_others_to_pass = [&] {
    for (const double seconds : {0.0, kShort, kMedium, kLong}) {
      EXPECT_TRUE(SubmitNeeding(seconds, {.device_bytes = kMiB}).Echoed());
    }
  };
  expect_others_to_pass();
  EXPECT_EQ(Waiting(), 1);
  needy.cancelled = true;
  scheduler_->queues()[0]->DropUnwanted();
  EXPECT_TRUE(absl::IsCancelled(needy.Wait()));
  EXPECT_EQ(Waiting(), 0);
  expect_others_to_pass();
}

TEST_F(SchedulerTest, LaterJobsCannotKeepAJobFromItsMemoryForEver) {
  Start();
  const MemoryNeed third{.device_bytes = 1400 * kKiB};
  Submitted& earlier = StartEndless(kLong, third);
  const Submitted& needy = SubmitNeeding(kMedium, {.device_bytes = 3 * kMiB});
  Submitted& later = StartEndless(kLong, third);
  Cancel(earlier);
  // This one fits beside `later`, but such jobs could follow each other without end.
  bool needy_came_first = false;
  const Submitted& held_back = SubmitNeeding(kLong, third, [&](CommandQueue&, const Buffer&) {
    needy_came_first = needy.job.delivering;
    return absl::OkStatus();
  });
  // A shorter job delays nobody while the long one runs.
  EXPECT_TRUE(SubmitNeeding(kShort, third).Echoed());
  EXPECT_EQ(Waiting(), 2);
  Cancel(later);
  EXPECT_TRUE(needy.Echoed());
  EXPECT_TRUE(held_back.Echoed());
  EXPECT_TRUE(needy_came_first);
}

TEST_F(SchedulerTest, WhatJobsShareIsReservedOnce) {
  Start();
  const int index = 0;
  const int other_index = 0;
  StartEndless(kLong, {.shared = {{&index, 3 * kMiB}}});
  const Submitted& other = SubmitNeeding(kMedium, {.shared = {{&other_index, 3 * kMiB}}});
  EXPECT_TRUE(SubmitNeeding(kLong, {.shared = {{&index, 3 * kMiB}}}).Echoed());
  EXPECT_FALSE(other.HasEnded());
}

TEST_F(SchedulerTest, LongJobsLeaveAShareOfTheMemoryToShorterOnes) {
  Start();
  StartEndless(kLong, {.device_bytes = 3400 * kKiB});
  const Submitted& next_long = SubmitNeeding(kLong, {.device_bytes = 300 * kKiB});
  EXPECT_TRUE(SubmitNeeding(kShort, {.device_bytes = 300 * kKiB}).Echoed());
  EXPECT_FALSE(next_long.HasEnded());
}

TEST_F(SchedulerTest, AJobWaitsForTheHostMemoryOfOthersButIsRefusedMoreThanThereIs) {
  Start();
  Submitted& first = StartEndless(kLong, {.host_bytes = 200 * kMiB});
  const Submitted& second = SubmitNeeding(kLong, {.host_bytes = 200 * kMiB});
  EXPECT_TRUE(FailsWith(SubmitNeeding(kLong, {.host_bytes = 300 * kMiB}).Wait(),
                        absl::StatusCode::kResourceExhausted, "--host-memory"));
  EXPECT_EQ(Waiting(), 1);
  Cancel(first);
  EXPECT_TRUE(second.Echoed());
}

TEST_F(SchedulerTest, AJobFailsClearlyWhenKeptValuesCanGoNowhere) {
  Start();
  StartEndless(kLong);
  const ValuePtr kept =
      Value::Borrowing(PatternTensor(3 * kMiB, 0))->Keep(*machine_->Borrow()).value();
  ASSERT_OK_AND_ASSIGN(const Budget::Lease all, machine_->host.Reserve(machine_->host.limit()));
  EXPECT_TRUE(FailsWith(Submit(0, nullptr, 3 * kMiB / 2).Wait(),
                        absl::StatusCode::kResourceExhausted, "release handles"));
  EXPECT_TRUE(Submit(0).Echoed());
}

TEST_F(SchedulerTest, AllocatingBeyondThePlanIsAnErrorWherePlansAreEnforced) {
  Start();
  const auto allocate = [](CommandQueue& queue, const Buffer&) {
    return queue.Allocate(kMiB).status();
  };
  EXPECT_TRUE(
      FailsWith(SubmitNeeding(0, {}, allocate).Wait(), absl::StatusCode::kInternal, "plan"));
  EXPECT_TRUE(SubmitNeeding(0, {.device_bytes = kMiB}, allocate).Echoed());
}

TEST_F(SchedulerTest, LongJobsTakeTurnsAndAShorterOneStartsBesideAnyNumberOfThem) {
  Start();
  for (size_t i = 0; i < kLineRules[kLongLine].places; ++i) StartEndless(60);
  const Submitted& as_long = Submit(60);
  const auto run_tiles = [](CommandQueue& queue, const Buffer&) -> absl::Status {
    for (int tile = 0; tile < 20; ++tile) RETURN_IF_ERROR(queue.EndTile());
    return absl::OkStatus();
  };
  EXPECT_TRUE(Submit(kLong, run_tiles).Echoed());
  EXPECT_FALSE(as_long.HasEnded());
}

TEST_F(SchedulerTest, ALongerJobsTilesBecomeBriefOnceAShortJobHasMetIt) {
  Start();
  std::atomic<double> first_tile = 0;
  const auto run_tiles = [&](CommandQueue& queue, const Buffer&) -> absl::Status {
    first_tile = queue.tile_seconds();
    first_tile.notify_all();
    while (queue.tile_seconds() == kTileSeconds) RETURN_IF_ERROR(queue.EndTile());
    EXPECT_LT(queue.tile_seconds(), kTileSeconds);
    return absl::OkStatus();
  };
  EXPECT_TRUE(Submit(kShort).Echoed());
  const Submitted& longer = Submit(kLong, run_tiles);
  first_tile.wait(0);
  EXPECT_EQ(first_tile, kTileSeconds);
  EXPECT_TRUE(Submit(kShort).Echoed());
  EXPECT_TRUE(longer.Echoed());
}

TEST(OvertakingTest, ALongerJobPausesUntilTheShortOnesHaveEnded) {
  Overtaking overtaking({.brief_tile = {}, .longest_pause = std::chrono::hours(1), .memory = {}});
  overtaking.Enter(kTinyLine);
  overtaking.Enter(kShortLine);
  std::atomic<int> running = 2;
  const std::jthread longer([&] {
    overtaking.GiveWay();
    EXPECT_EQ(running, 0);
  });
  for (const Line line : {kTinyLine, kShortLine}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    --running;
    overtaking.Leave(line);
  }
}

TEST(OvertakingTest, APauseEndsAndAMeetingIsForgotten) {
  Overtaking overtaking(
      {.brief_tile = {}, .longest_pause = std::chrono::milliseconds(1), .memory = {}});
  overtaking.Enter(kLongLine);
  overtaking.Enter(kShortLine);
  overtaking.GiveWay();
  EXPECT_EQ(overtaking.TileSeconds(), kTileSeconds);
}

TEST(TurnsTest, OnlySoManyJobsHaveATurnAtOnce) {
  Turns turns(2, std::chrono::hours(1));
  std::atomic<int> running = 0;
  std::vector<std::jthread> jobs(5);
  for (std::jthread& job : jobs) {
    job = std::jthread([&, name = &job] {
      for (int tile = 0; tile < 20; ++tile) {
        turns.AwaitNext(name);
        EXPECT_LE(++running, 2);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        --running;
      }
      turns.Leave(name);
    });
  }
}

TEST_F(SchedulerTest, JobsThatWaitForALockDoNotKeepItsHolderFromItsTurn) {
  Start();
  std::mutex building;
  std::atomic<int> with_turns = 0;
  const auto build = [&](CommandQueue& queue, const Buffer&) -> absl::Status {
    RETURN_IF_ERROR(queue.EndTile());
    ++with_turns;
    const std::lock_guard lock(building);
    while (with_turns < 4) RETURN_IF_ERROR(queue.EndTile());
    return queue.EndTile();
  };
  for (int i = 0; i < 4; ++i) Submit(kLong, build);
  for (const Submitted& submitted : submitted_) EXPECT_TRUE(submitted.Echoed());
}

TEST_F(SchedulerTest, AJobThatCanNeverFitIsRefusedBeforeItRuns) {
  Start();
  const int64_t allocations = machine_->devices[0]->counters().driver_allocations;
  EXPECT_TRUE(FailsWith(Submit(0, nullptr, 3 * kMiB).Wait(), absl::StatusCode::kResourceExhausted,
                        "together"));
  EXPECT_EQ(machine_->devices[0]->counters().driver_allocations, allocations);
}

TEST_F(SchedulerTest, AnExceptionFailsOneJob) {
  Start();
  const auto run_out = [](CommandQueue&, const Buffer&) -> absl::Status { throw std::bad_alloc(); };
  EXPECT_TRUE(absl::IsResourceExhausted(Submit(0, run_out).Wait()));
  EXPECT_TRUE(Submit(0).Echoed());
}

TEST_F(SchedulerTest, AFasterDeviceTakesMoreOfASplitJob) {
  Start(2);
  std::atomic<size_t> fast_rows = 0;
  std::atomic<size_t> slow_rows = 0;
  // The second device ends its first range only when the first has taken all the others.
  const Submitted& split = Submit(
      kLong,
      [&](CommandQueue& queue, const Buffer& rows) {
        const bool slow = &queue.device() == machine_->devices[1].get();
        (slow ? slow_rows : fast_rows) += rows.size();
        Eventually([&] { return slow ? fast_rows + slow_rows == 8000 : slow_rows > 0; });
        return absl::OkStatus();
      },
      8000, "a");
  EXPECT_TRUE(split.Echoed());
  EXPECT_EQ(slow_rows, 1000);
  // A machine with one device opens it twice, and the answer names it once.
  const std::set<std::string> named = absl::StrSplit(split.job.execution.device, ',');
  EXPECT_EQ(named, (std::set{machine_->devices[0]->facts().id, machine_->devices[1]->facts().id}));
}

TEST_F(SchedulerTest, APartThatFindsNoRoomOnItsDeviceIsWithdrawn) {
  Start(2);
  const int64_t allocations = machine_->devices[1]->counters().driver_allocations;
  const auto crowding = machine_->devices[1]->reservations().TryReserve({.device_bytes = 4 * kMiB});
  const Submitted& split = Submit(kLong, nullptr, 8000, "a");
  EXPECT_TRUE(split.Echoed());
  EXPECT_EQ(split.job.execution.device, machine_->devices[0]->facts().id);
  EXPECT_EQ(Waiting(1), 0);
  EXPECT_EQ(machine_->devices[1]->counters().driver_allocations, allocations);
  EXPECT_EQ(machine_->host.used(), 0);
}

TEST_F(SchedulerTest, ManyJobsOfEveryKindAllEnd) {
  Start(2, /*max_waiting=*/1000);
  std::mt19937 random(3);
  for (int i = 0; i < 120; ++i) {
    const double lengths[] = {0, kShort, kLong};
    Submit(lengths[random() % 3], nullptr, random() % 2 ? 9 : 1'500'000, random() % 2 ? "a" : "");
    if (i % 20 == 0) submitted_.back().Wait().IgnoreError();
  }
  for (const Submitted& submitted : submitted_) ASSERT_TRUE(submitted.Echoed()) << submitted.Wait();
}

}  // namespace
}  // namespace clserve
