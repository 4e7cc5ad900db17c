#include "server/scheduler/scheduler.h"

#include <deque>
#include <future>

#include "tests/server/opencl/test_devices.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

constexpr double kShort = 1e-3;
constexpr double kLong = 1;

// Returns its input, after `before` has had its say.
struct Echo final : Operation {
  std::vector<TensorSpec> OutputSpecs() const override { return {spec}; }
  double ExtraSeconds(const DeviceFacts& /*facts*/) const override { return seconds; }
  std::string RowwiseKey() const override { return key; }
  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(const Buffer buffer, inputs[0]->On(queue));
    if (before) RETURN_IF_ERROR(before(queue, buffer));
    return Outcome{{Value::OnDevice(inputs[0]->spec(), buffer)}};
  }

  TensorSpec spec;
  double seconds = 0;
  std::string key;
  std::function<absl::Status(CommandQueue&, const Buffer&)> before;
};

class SchedulerTest : public testing::Test {
 protected:
  struct Submitted {
    absl::Status Wait() const { return ended.get(); }
    bool Echoed() const { return Wait().ok() && job.results[0].target->view() == input.view(); }

    Bytes input;
    Job job;
    std::atomic<bool> cancelled = false;
    std::promise<absl::Status> promise;
    std::shared_future<absl::Status> ended = promise.get_future();
  };

  void Start(int devices = 1, size_t max_waiting = 32) {
    machine_.emplace(4 * kMiB, 256 * kMiB, devices);
    scheduler_.emplace(machine_->devices, max_waiting);
  }

  ~SchedulerTest() override {
    gate_.Open();
    for (const Submitted& submitted : submitted_) submitted.Wait().IgnoreError();
  }

  Submitted& Submit(double seconds, decltype(Echo::before) before = nullptr, int64_t rows = 7,
                    std::string key = "") {
    Submitted& submitted = submitted_.emplace_back();
    const Tensor input = PatternTensor(rows, submitted_.size());
    auto echo = std::make_shared<Echo>();
    echo->spec = input.spec;
    echo->seconds = seconds;
    echo->key = std::move(key);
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
    const JobQueue& queue = *scheduler_->queues()[0];
    const int places = static_cast<int>(queue.places(seconds));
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

TEST_F(SchedulerTest, WaitingTinyJobsRunTogetherAndFailOneByOne) {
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

TEST_F(SchedulerTest, AJobThatLacksMemoryBesideOthersRunsAgainAlone) {
  Start();
  gate_.Close();
  std::atomic<int> attempts = 0;
  const auto take_most = [&](CommandQueue& queue, const Buffer&) -> absl::Status {
    const absl::StatusOr<Buffer> workspace = queue.Allocate(3 * kMiB);
    ++attempts;
    if (workspace.ok()) gate_.Pass();
    return workspace.status();
  };
  const Submitted& first = Submit(kLong, take_most);
  const Submitted& second = Submit(kLong, take_most);
  ASSERT_TRUE(Eventually([&] { return attempts == 2; }));
  gate_.Open();
  EXPECT_TRUE(first.Echoed());
  EXPECT_TRUE(second.Echoed());
  EXPECT_EQ(attempts, 3);
}

TEST_F(SchedulerTest, ShortJobsPassALongOneThatRunsAgain) {
  Start();
  gate_.Close();
  std::atomic<int> attempts = 0;
  const Submitted& retried = Submit(kLong, [&](CommandQueue&, const Buffer&) {
    if (++attempts == 1) return absl::ResourceExhaustedError("full");
    gate_.Pass();
    return absl::OkStatus();
  });
  ASSERT_TRUE(Eventually([&] { return gate_.waiting() == 1; }));
  const Submitted& next_long = Submit(kLong);
  for (const double seconds : {0.0, kShort}) {
    const Submitted& shorter = Submit(seconds);
    EXPECT_TRUE(Eventually(
        [&] { return shorter.ended.wait_for(Duration(0)) == std::future_status::ready; }));
  }
  EXPECT_EQ(scheduler_->queues()[0]->waiting(), 1);
  gate_.Open();
  EXPECT_TRUE(retried.Echoed());
  EXPECT_TRUE(next_long.Echoed());
}

TEST_F(SchedulerTest, ALongJobThatLacksMemoryBesideAShortOneWaitsForIt) {
  Start();
  Occupy(kShort);
  std::atomic<int> attempts = 0;
  const Submitted& retried = Submit(kLong, [&](CommandQueue&, const Buffer&) {
    const bool crowded = gate_.waiting() > 0;
    ++attempts;
    return crowded ? absl::ResourceExhaustedError("full") : absl::OkStatus();
  });
  ASSERT_TRUE(Eventually([&] { return attempts == 2; }));
  gate_.Open();
  EXPECT_TRUE(retried.Echoed());
  EXPECT_EQ(attempts, 3);
}

TEST_F(SchedulerTest, TinyJobsGoOnWhileAShortOneWaitsForTheWholeDevice) {
  Start();
  Occupy(kLong);
  std::atomic<int> attempts = 0;
  const Submitted& needy = Submit(kShort, [&](CommandQueue&, const Buffer&) {
    return ++attempts == 1 ? absl::ResourceExhaustedError("full") : absl::OkStatus();
  });
  ASSERT_TRUE(Eventually([&] { return attempts == 1 && scheduler_->queues()[0]->waiting() == 1; }));
  EXPECT_TRUE(Submit(0).Echoed());
  gate_.Open();
  EXPECT_TRUE(needy.Echoed());
}

TEST_F(SchedulerTest, AJobThatCanNeverFitIsRefusedBeforeItRuns) {
  Start();
  EXPECT_TRUE(FailsWith(Submit(0, nullptr, 3 * kMiB).Wait(), absl::StatusCode::kResourceExhausted,
                        "together"));
  EXPECT_EQ(machine_->devices[0]->counters().driver_allocations, 0);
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
  EXPECT_THAT(split.job.execution.device, testing::HasSubstr(","));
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
