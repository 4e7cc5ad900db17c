// How indexes share devices and their memory.

#include <array>

#include "server/ops/knn/knn.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve {
namespace {

class SharingTest : public testing::Test {
 protected:
  Tensor Normal(int64_t count) { return RandomNormal(random_, {DataType::kFloat32, {count, 3}}); }

  static absl::StatusOr<KnnIndexPtr> BuildIndex(CommandQueue& queue, const Tensor& points,
                                                const IndexOptions& options) {
    ASSIGN_OR_RETURN(const OperationPtr build, MakeIndexBuild(points.spec, std::nullopt, options));
    ASSIGN_OR_RETURN(const Outcome built, build->Run(queue, std::array{Value::OnHost(points)}));
    return std::any_cast<KnnIndexPtr>(built.details);
  }

  static absl::StatusOr<OperationPtr> IndexSearch(CommandQueue& queue, const Tensor& points,
                                                  const IndexOptions& options,
                                                  const Tensor& queries) {
    ASSIGN_OR_RETURN(const KnnIndexPtr index, BuildIndex(queue, points, options));
    return MakeIndexSearch(index, queries.spec, {.k = 10});
  }

  Random random_{5};
};

TEST_F(SharingTest, ADepthTakesNoMoreMemoryThanItsLeafSize) {
  const TestDevices machine(64 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  const Tensor query = Normal(1);
  ASSERT_OK_AND_ASSIGN(const OperationPtr search,
                       IndexSearch(*queue, Normal(250000), {.tree_depth = 13}, query));
  EXPECT_GT(machine.devices[0]->counters().used_bytes, 250000 * 3 * sizeof(float))
      << "the index is streamed";
  EXPECT_OK(search->Run(*queue, std::array{Value::OnHost(query)}));
  EXPECT_OK(queue->Finish());
}

TEST_F(SharingTest, TheTreeAndBruteForceTakeTurnsInATightBudget) {
  const TestDevices machine(64 * kMiB);
  const Device::QueueLoan queue = machine.Borrow();
  constexpr int64_t kPoints = 400000;
  ASSERT_OK_AND_ASSIGN(const KnnIndexPtr index, BuildIndex(*queue, Normal(kPoints), {}));
  EXPECT_GT(machine.devices[0]->counters().used_bytes, 2 * kPoints * 3 * sizeof(float))
      << "the tree is not on the device";
  const Tensor query = Normal(1);
  for (const int64_t k : {int64_t{10}, kPoints / 4, int64_t{10}}) {
    ASSERT_OK_AND_ASSIGN(const OperationPtr search, MakeIndexSearch(index, query.spec, {k}));
    EXPECT_OK(search->Run(*queue, std::array{Value::OnHost(query)})) << k;
  }
  EXPECT_OK(queue->Finish());
}

}  // namespace
}  // namespace clserve
