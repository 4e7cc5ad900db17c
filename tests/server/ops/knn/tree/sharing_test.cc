// How indexes share devices and their memory.

#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve {
namespace {

class SharingTest : public testing::Test {
 protected:
  Tensor Normal(int64_t count) { return RandomNormal(random_, {DataType::kFloat32, {count, 3}}); }

  Random random_{5};
};

TEST_F(SharingTest, ADepthTakesNoMoreMemoryThanItsLeafSize) {
  const TestDevices machine(64 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index,
                       LoadIndex(*queue, Normal(250000), {.tree_depth = 13}));
  EXPECT_GT(machine.devices[0]->counters().used_bytes, 250000 * 3 * sizeof(float))
      << "the index is streamed";
  EXPECT_OK(SearchSnapshot(*queue, index, Normal(1), {.k = 10}));
}

TEST_F(SharingTest, TheTreeAndBruteForceShareATightBudget) {
  const TestDevices machine(64 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  constexpr int64_t kPoints = 400000;
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index, LoadIndex(*queue, Normal(kPoints)));
  EXPECT_GT(machine.devices[0]->counters().used_bytes, 2 * kPoints * 3 * sizeof(float))
      << "the tree is not on the device";
  const Tensor query = Normal(1);
  for (const int64_t k : {int64_t{10}, kPoints / 4, int64_t{10}}) {
    EXPECT_OK(SearchSnapshot(*queue, index, query, {k})) << k;
  }
}

}  // namespace
}  // namespace clserve
