// A later segment is searched in one sweep, within the limits that the earlier ones gave, for as
// long as those prove tight.

#include "common/rows.h"
#include "reference/knn.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

class LimitsTest : public testing::TestWithParam<KernelVariant> {
 protected:
  static constexpr int64_t kSegmentRows = 50000;
  static constexpr int64_t kWidth = 48;

  // A loaded index of two segments, which are the halves of `points`.
  absl::StatusOr<SnapshotPtr> LoadHalves(const Tensor& points) {
    const std::array halves = {RowsOf(points, 0, kSegmentRows),
                               RowsOf(points, kSegmentRows, kSegmentRows)};
    ASSIGN_OR_RETURN(SnapshotPtr index, SnapshotOf(halves, {.algorithm = Algorithm::kBruteForce}));
    RETURN_IF_ERROR(MakeIndexLoad(index, /*start_an_index=*/true)->Run(*queue_, {}).status());
    return index;
  }

  // Searches three times, expecting exact results, and returns the launches of each search.
  std::vector<int> LaunchesOfSearches(const SnapshotPtr& index, const KnnData& data,
                                      const KnnOptions& options) {
    const reference::Neighbours expected =
        reference::Knn(data.points, data.queries, options, Metric::kEuclidean);
    std::vector<int> launches;
    for (int i = 0; i < 3; ++i) {
      launches_ = 0;
      const auto found = SearchSnapshot(*queue_, index, data.queries, options).value();
      EXPECT_TRUE(SameTensor(found[0], expected.indices));
      EXPECT_TRUE(SameTensor(found[1], expected.distances));
      launches.push_back(launches_);
    }
    return launches;
  }

  KnnData Data(DataKind kind) {
    return MakeKnnData(random_, kind, DataType::kFloat32, 2 * kSegmentRows, 64, kWidth);
  }

 private:
  DeviceOptions CountingLaunches() {
    DeviceOptions options = GetParam().device;
    options.inject_fault = [this](DriverCall call) {
      if (call == DriverCall::kLaunch) ++launches_;
      return absl::OkStatus();
    };
    return options;
  }

  Random random_{21};
  int launches_ = 0;
  const TestDevices machine_{kGiB, 256 * kMiB, 1, CountingLaunches()};
  const Device::QueueLoan queue_ = machine_.Borrow();
};

INSTANTIATE_TEST_SUITE_P(Variants, LimitsTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(LimitsTest, TiesAndMaxDistancesLoseNoNeighbour) {
  const KnnData data = Data(DataKind::kLattice);
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index, LoadHalves(data.points));
  const std::vector<int> launches = LaunchesOfSearches(index, data, {10});
  // A real GPU sweeps so small a segment only once even without limits.
  EXPECT_LE(launches[2], launches[0] - (GetParam().name == "native" ? 0 : 1));
  LaunchesOfSearches(index, {data.points, RowsOf(data.queries, 0, 1)}, {1});
  LaunchesOfSearches(index, data, {.k = 40, .max_distance = 8});
}

TEST_P(LimitsTest, LooseLimitsCostOneSearchASecondTry) {
  const KnnData data = Data(DataKind::kNormal);
  // Every point of the second segment is nearer to the queries than any of the first.
  for (float& value : data.points.As<float>().first(kSegmentRows * kWidth)) value += 3;
  for (float& value : data.queries.As<float>()) value = std::min(value, 1.0F);
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index, LoadHalves(data.points));
  // The first search only measures the screens, the second relies on the limits, and the third
  // doubts them.
  const std::vector<int> launches = LaunchesOfSearches(index, data, {10});
  EXPECT_GT(launches[1], launches[2]);
}

}  // namespace
}  // namespace clserve
