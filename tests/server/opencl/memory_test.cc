// Command queues, the buffer pool, and values that move between devices and the host.
#include <future>
#include <thread>

#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

ValuePtr KeepPattern(CommandQueue& queue, int64_t size, uint32_t seed) {
  return Value::Borrowing(PatternTensor(size, seed))->Keep(queue).value();
}

// The parameter is DeviceOptions::copy_as_gpu.
using CommandQueueTest = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(, CommandQueueTest, testing::Bool());

TEST_P(CommandQueueTest, CopiesOfAnySizeArriveInOrder) {
  const TestDevices machine(64 * kMiB, 0, 1, {.copy_as_gpu = GetParam()});
  const Device::QueueLoan queue = machine.Borrow();
  std::mt19937 random(1);
  std::string model(24 * kMiB, '\0');
  ASSERT_OK_AND_ASSIGN(const Buffer buffer, queue->Allocate(model.size()));
  ASSERT_OK(queue->Fill(buffer, 0));
  std::vector<std::pair<Bytes, std::string>> reads;
  for (uint32_t step = 0; step < 150; ++step) {
    const size_t size = random() % (size_t{4} << (random() % 22));
    const size_t offset = random() % (model.size() - size);
    const Bytes data = Pattern(size, step);
    if (step % 3 == 0) {
      ASSERT_OK(queue->Read(buffer, offset, data));
      reads.emplace_back(data, model.substr(offset, size));
      continue;
    }
    const Bytes pieces[] = {data.Sub(0, size / 3), Bytes(), data.Sub(size / 3, size - size / 3)};
    ASSERT_OK(step % 3 == 1 ? queue->Write(data, buffer, offset)
                            : queue->Gather(pieces, buffer, offset));
    model.replace(offset, size, data.view().data(), size);
  }
  ASSERT_OK(queue->Finish());
  for (const auto& [read, expected] : reads) EXPECT_TRUE(read.view() == expected);
}

TEST_P(CommandQueueTest, LaterCommandsWaitForAWriteThatWentAhead) {
  const TestDevices machine(64 * kMiB, 0, 1, {.poison_buffers = true, .copy_as_gpu = GetParam()});
  const Device::QueueLoan queue = machine.Borrow();
  const Bytes data = Pattern(20 * kMiB, 1);
  ASSERT_OK_AND_ASSIGN(const Buffer buffer, queue->Allocate(data.size()));
  ASSERT_OK(queue->Write(data, buffer, 0, CommandQueue::Order::kAhead));
  EXPECT_TRUE(Holds(*Value::OnDevice({DataType::kUint8, {20 * kMiB}}, buffer), *queue, data));
}

TEST_P(CommandQueueTest, PinnedMemoryIsCopiedBothWays) {
  const TestDevices machine(64 * kMiB, 0, 1, {.copy_as_gpu = GetParam()});
  const Device::QueueLoan queue = machine.Borrow();
  ASSERT_OK_AND_ASSIGN(const Bytes source, queue->device().Pin(Pattern(3 * kMiB, 1)));
  ASSERT_OK_AND_ASSIGN(const Bytes target, queue->device().Pin(Pattern(3 * kMiB, 2)));
  ASSERT_OK_AND_ASSIGN(const Buffer buffer, queue->Allocate(source.size()));
  ASSERT_OK(queue->Write(source, buffer, 0, CommandQueue::Order::kAhead));
  ASSERT_OK(queue->Read(buffer, 0, target));
  ASSERT_OK(queue->Finish());
  EXPECT_TRUE(source.view() == target.view());
}

TEST_P(CommandQueueTest, PoisoningABufferWaitsForNothing) {
  int waits = 0;
  const auto count_waits = [&](DriverCall call) {
    waits += call == DriverCall::kWait ? 1 : 0;
    return absl::OkStatus();
  };
  const TestDevices machine(
      kMiB, 0, 1, {.poison_buffers = true, .copy_as_gpu = GetParam(), .inject_fault = count_waits});
  const Device::QueueLoan queue = machine.Borrow();
  // Opening a device may run a trial kernel.
  waits = 0;
  ASSERT_OK_AND_ASSIGN(const Buffer buffer, queue->Allocate(8));
  EXPECT_EQ(waits, 0);
  EXPECT_THAT(queue->Fetch<uint32_t>(buffer, 2).value(), testing::Each(0x7badc0de));
}

// A buffer of rank kOptional.
struct OptionalBuffer final : Evictable {
  void Evict(CommandQueue& /*queue*/) override { buffer = Buffer(); }
  EvictionRank rank() const override { return EvictionRank::kOptional; }
  size_t IdleBytes(const Device& /*device*/) const override { return buffer.size(); }

  Buffer buffer;
};

// A device of 8 MiB that holds a value of 3 MiB and, used more recently, an optional 3 MiB.
class EvictionTest : public testing::Test {
 protected:
  EvictionTest() {
    optional_->buffer = queue_->Allocate(3 * kMiB).value();
    RegisterEvictable(device_, optional_);
  }

  const TestDevices machine_{8 * kMiB};
  Device& device_ = *machine_.devices[0];
  const Device::QueueLoan queue_ = machine_.Borrow();
  const ValuePtr value_ = KeepPattern(*queue_, 3 * kMiB, 0);
  const std::shared_ptr<OptionalBuffer> optional_ = std::make_shared<OptionalBuffer>();
};

TEST_F(EvictionTest, ALowerRankGoesFirstThoughItIsNewer) {
  ASSERT_OK(queue_->Allocate(4 * kMiB));
  EXPECT_FALSE(optional_->buffer);
  EXPECT_TRUE(value_->IsOn(device_));
}

TEST_F(EvictionTest, SpareRoomCountsOnlyWhatMayBeEvictedForIt) {
  EXPECT_EQ(device_.SpareBytes(SpareRoom::kFree), 2 * kMiB);
  EXPECT_EQ(device_.SpareBytes(SpareRoom::kFreeOrOptional), 5 * kMiB);
  EXPECT_FALSE(queue_->TryClaim(this, 6 * kMiB));
  EXPECT_TRUE(queue_->TryClaim(this, 5 * kMiB));
  EXPECT_TRUE(optional_->buffer);
}

TEST_F(EvictionTest, WhatIsStaleGoesAndWhatIsInUseStays) {
  device_.EvictUnusedSince(*queue_, value_->last_use(), [] { return false; });
  EXPECT_FALSE(value_->IsOn(device_));
  EXPECT_TRUE(optional_->buffer);
}

TEST_F(EvictionTest, AClaimLeavesWhatJobsHaveReservedAndIsReservedItself) {
  const auto other_job = device_.reservations().TryReserve({.device_bytes = 2 * kMiB});
  const auto this_job = device_.reservations().TryReserve({});
  queue_->set_reservation(this_job.get());
  EXPECT_FALSE(queue_->TryClaim(this, 4 * kMiB));
  EXPECT_TRUE(queue_->TryClaim(this, 3 * kMiB));
  EXPECT_EQ(this_job->need().TotalDeviceBytes(), 3 * kMiB);
  EXPECT_FALSE(queue_->TryHold(value_.get(), 3 * kMiB));
  EXPECT_TRUE(queue_->TryHold(value_.get(), 2 * kMiB));
  EXPECT_TRUE(queue_->TryHold(value_.get(), 2 * kMiB));
  queue_->set_reservation(nullptr);
}

TEST(BufferPoolTest, MixedSizesLeaveRoomForLargeValuesAndThenAllocateNothing) {
  constexpr size_t kBudget = 64 * kMiB;
  const TestDevices machine(kBudget, /*host_bytes=*/0);
  const Device::QueueLoan queue = machine.Borrow();
  std::mt19937 random(2);
  std::vector<Buffer> held(12);
  for (int step = 0; step < 2000; ++step) {
    ASSERT_OK_AND_ASSIGN(held[random() % held.size()],
                         queue->Allocate(random() % (size_t{1} << (random() % 23))));
  }
  int64_t allocations = 0;
  for (int round = 0; round < 3; ++round) {
    held.assign(3, Buffer());
    allocations = machine.devices[0]->counters().driver_allocations;
    for (Buffer& buffer : held) {
      ASSERT_OK_AND_ASSIGN(buffer, queue->Allocate(kBudget * 3 / 10));
    }
  }
  EXPECT_EQ(machine.devices[0]->counters().driver_allocations, allocations);
  EXPECT_TRUE(FailsWith(queue->Allocate(kBudget / 5), absl::StatusCode::kResourceExhausted));
  held.clear();
  EXPECT_EQ(machine.devices[0]->counters().used_bytes, 0);
}

TEST(ValueTest, TheLeastRecentlyUsedIdleValueMovesToTheHostAndComesBack) {
  const TestDevices machine(4 * kMiB);
  const Device& device = *machine.devices[0];
  const Device::QueueLoan queue = machine.Borrow();
  std::vector<ValuePtr> values;
  for (uint32_t i = 0; i < 4; ++i) values.push_back(KeepPattern(*queue, kMiB, i));
  ASSERT_OK_AND_ASSIGN(const Buffer in_use, values[1]->On(*queue));
  for (const int i : {2, 3, 0}) ASSERT_OK(values[i]->On(*queue));

  values.push_back(KeepPattern(*queue, kMiB, 4));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(values[i]->IsOn(device), i != 2) << i;
  EXPECT_EQ(machine.host.used(), kMiB);

  ASSERT_OK(values[2]->On(*queue));
  EXPECT_TRUE(values[2]->IsOn(device));
  EXPECT_EQ(machine.host.used(), kMiB);
  for (uint32_t i = 0; i < 5; ++i) EXPECT_TRUE(Holds(*values[i], *queue, Pattern(kMiB, i)));
}

TEST(ValueTest, AJobWithAReservationOutwaitsATransfer) {
  const TestDevices machine(2 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  const ValuePtr value = KeepPattern(*queue, 2 * kMiB, 0);
  Device::QueueLoan transfer = machine.Borrow();
  ASSERT_OK(value->ReadInto(*transfer, 0, Bytes::Allocate(1)));
  EXPECT_TRUE(FailsWith(queue->Allocate(kMiB), absl::StatusCode::kResourceExhausted));
  const auto reservation = machine.devices[0]->reservations().TryReserve({.device_bytes = kMiB});
  queue->set_reservation(reservation.get());
  const std::jthread ending([&] { transfer.reset(); });
  EXPECT_OK(queue->Allocate(kMiB));
}

TEST(ValueTest, WithBothBudgetsFullANewValueIsRefusedAndNoneIsLost) {
  const TestDevices machine(2 * kMiB, 2 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  std::vector<ValuePtr> values;
  for (uint32_t i = 0; i < 4; ++i) values.push_back(KeepPattern(*queue, kMiB, i));
  EXPECT_TRUE(FailsWith(Value::Borrowing(PatternTensor(kMiB, 9))->Keep(*queue),
                        absl::StatusCode::kResourceExhausted));
  for (uint32_t i = 0; i < 4; ++i) EXPECT_TRUE(Holds(*values[i], *queue, Pattern(kMiB, i)));
}

TEST(ValueTest, SurvivesThreadsThatPullItBetweenTwoTightDevices) {
  constexpr int64_t kSize = 200'000;
  const TestDevices machine(kMiB, 256 * kMiB, 2);
  std::vector<ValuePtr> values;
  for (uint32_t i = 0; i < 16; ++i) values.push_back(KeepPattern(*machine.Borrow(), kSize, i));
  const auto count_right = [&](int thread) {
    std::mt19937 random(thread);
    int right = 0;
    for (int step = 0; step < 100; ++step) {
      const uint32_t i = random() % values.size();
      const Device::QueueLoan queue = machine.Borrow(thread % 2);
      absl::StatusOr<Buffer> buffer;
      // The other thread may take the room that this one has just made.
      do {
        buffer = values[i]->On(*queue);
      } while (absl::IsResourceExhausted(buffer.status()));
      right +=
          Holds(*Value::OnDevice(values[i]->spec(), buffer.value()), *queue, Pattern(kSize, i));
    }
    return right;
  };
  std::vector<std::future<int>> threads(4);
  for (int i = 0; i < 4; ++i) threads[i] = std::async(std::launch::async, count_right, i);
  for (std::future<int>& thread : threads) EXPECT_EQ(thread.get(), 100);
  values.clear();
  EXPECT_EQ(machine.host.used() + machine.devices[1]->counters().used_bytes, 0);
}

}  // namespace
}  // namespace clserve
