// A long search is split over devices by its queries.

#include <array>

#include "reference/knn.h"
#include "server/ops/knn/knn.h"
#include "server/scheduler/scheduler.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

// Long enough to be split, whatever the device. Each part says that it rescanned one query.
struct LongSearch final : Operation {
  std::vector<TensorSpec> OutputSpecs() const override { return search->OutputSpecs(); }
  double ExtraSeconds(const DeviceFacts& /*facts*/) const override { return 1; }
  std::string RowwiseKey() const override { return search->RowwiseKey(); }
  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override {
    return search->PlanMemory(device, inputs, outputs);
  }
  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(Outcome outcome, search->Run(queue, inputs));
    outcome.details = KnnReport{.rescanned_queries = 1};
    return outcome;
  }
  std::any JoinDetails(const std::any& one, const std::any& other) const override {
    return search->JoinDetails(one, other);
  }

  OperationPtr search;
};

class KnnSplitTest : public testing::Test {
 protected:
  // Checks the neighbours, and returns the number of parts.
  int64_t RunSplit(OperationPtr search, std::span<const ValuePtr> inputs) {
    const auto operation = std::make_shared<LongSearch>();
    operation->search = std::move(search);
    Job job{.steps = {{operation, {inputs.begin(), inputs.end()}}}, .results = {{}}};
    EXPECT_OK(Scheduler(machine_.devices, /*max_waiting=*/8).Run(job));
    const Tensor expected =
        reference::Knn(data_.points, data_.queries, kOptions, Metric::kEuclidean).indices;
    EXPECT_TRUE(Holds(*job.results[0].kept, *queue_, expected.data));
    return std::any_cast<KnnReport>(job.steps[0].details).rescanned_queries;
  }

  static constexpr KnnOptions kOptions{.k = 3};
  static inline const IndexOptions kBruteForce{.algorithm = Algorithm::kBruteForce};

  Random random_{9};
  const KnnData data_ = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 101, 4104, 3);
  const TestDevices machine_{64 * kMiB, 64 * kMiB, 2};
  const Device::QueueLoan queue_ = machine_.Borrow();
  const ValuePtr points_ = Value::OnHost(data_.points);
  const ValuePtr queries_ = Value::OnHost(data_.queries);
};

TEST_F(KnnSplitTest, AnIndexInManyParts) {
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index, LoadIndex(*queue_, data_.points, kBruteForce));
  ASSERT_OK_AND_ASSIGN(const OperationPtr search,
                       MakeKnn(knn::Corpus::OfIndex(index).value(), queries_->spec(), kOptions));
  EXPECT_EQ(RunSplit(search, std::array{queries_}), 8);
}

TEST_F(KnnSplitTest, PointsUsedOnceInAPartForEachDevice) {
  ASSERT_OK_AND_ASSIGN(const OperationPtr search,
                       MakeKnn(knn::Corpus::OfPoints(points_->spec(), kBruteForce).value(),
                               queries_->spec(), kOptions));
  EXPECT_EQ(RunSplit(search, std::array{points_, queries_}), 2);
}

}  // namespace
}  // namespace clserve
