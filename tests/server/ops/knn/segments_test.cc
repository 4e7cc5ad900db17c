// A snapshot answers as its rows would end to end, and a device holds what it needs most.

#include <cmath>

#include "common/rows.h"
#include "reference/knn.h"
#include "server/ops/primitives/gather.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/snapshots.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

using testing::ElementsAre;

class SegmentsTest : public testing::Test {
 protected:
  void ExpectExact(const SnapshotPtr& snapshot, const KnnData& data, const KnnOptions& options) {
    const reference::Neighbours expected =
        reference::Knn(data.points, data.queries, options, snapshot->info.options.metric);
    ASSERT_OK_AND_ASSIGN(const auto found,
                         SearchSnapshot(*queue_, snapshot, data.queries, options));
    EXPECT_TRUE(SameTensor(found[0], expected.indices));
    EXPECT_TRUE(SameTensor(found[1], expected.distances));
  }

  static Residence ResidenceOf(const SnapshotPtr& snapshot) {
    const std::vector<Residence> residences = DescribeWithResidences(*snapshot).residences;
    return residences.empty() ? Residence{} : residences.front();
  }

  KnnData Normal(int64_t n, int64_t d) {
    return MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, n, 9, d);
  }

  Random random_{11};
  const TestDevices machine_{32 * kMiB};
  const Device::QueueLoan queue_ = machine_.Borrow();
};

TEST_F(SegmentsTest, AnyDivisionGivesTheSameBits) {
  for (const DataKind kind : {DataKind::kNormal, DataKind::kLattice, DataKind::kDuplicated}) {
    for (const Metric metric : {Metric::kEuclidean, Metric::kCosine, Metric::kInnerProduct}) {
      SCOPED_TRACE(absl::StrCat(NameOf(kind), " metric=", static_cast<int>(metric)));
      const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, 3000, 9, 3);
      std::vector<Tensor> parts;
      int64_t first = 0;
      for (const int64_t count : {0, 2, 1500, 0, 1, 1400, 97, 0}) {
        parts.push_back(RowsOf(data.points, std::exchange(first, first + count), count));
      }
      ASSERT_OK_AND_ASSIGN(const SnapshotPtr snapshot, SnapshotOf(parts, {metric}));
      for (const int64_t k : {1, 10, 3001}) ExpectExact(snapshot, data, {k});
    }
  }
}

TEST_F(SegmentsTest, TheSmallerSumWinsWhereTwoShareARoot) {
  const float offset = std::sqrt(std::numeric_limits<float>::epsilon());
  const std::array parts = {Tensor::Of<float>({1, 2}, {1, offset}),
                            Tensor::Of<float>({1, 2}, {1, 0})};
  const std::array ids = {Tensor::Of<int64_t>({1}, {70}), Tensor::Of<int64_t>({1}, {80})};
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr snapshot, SnapshotOf(parts, {}, ids));
  ASSERT_OK_AND_ASSIGN(const auto found,
                       SearchSnapshot(*queue_, snapshot, Tensor::Of<float>({1, 2}, {0, 0}), {2}));
  EXPECT_THAT(ValuesOf<int64_t>(found[0]), ElementsAre(80, 70));
  EXPECT_THAT(ValuesOf<float>(found[1]), ElementsAre(1, 1));
}

TEST_F(SegmentsTest, OnlyAWholeSnapshotCanBeTooSmallToTellApart) {
  const Tensor tiny = Tensor::Of<float>({1, 1}, {1e-30});
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr mixed,
                       SnapshotOf(std::array{tiny, Tensor::Of<float>({1, 1}, {1})}));
  EXPECT_OK(MakeIndexLoad(mixed, /*start_an_index=*/true)->Run(*queue_, {}));
  EXPECT_TRUE(FailsWith(LoadIndex(*queue_, tiny), absl::StatusCode::kInvalidArgument, "vanish"));
}

TEST_F(SegmentsTest, ADeviceHoldsEachRowOnceInItsOwnTypeBesideOneScreen) {
  constexpr int64_t kCount = 12000;
  // The screen has a byte for each coordinate on tensor cores, and otherwise two.
  const size_t screen = queue_->facts().tensor_cores == TensorCores::kNone ? 256 : 128;
  for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kUint8}) {
    const Tensor points = Converted(Normal(kCount, 128).points, type, 20, 128);
    ASSERT_OK_AND_ASSIGN(const SnapshotPtr snapshot, LoadIndex(*queue_, points));
    const Residence residence = ResidenceOf(snapshot);
    EXPECT_EQ(residence.full_rows, kCount);
    EXPECT_GE(residence.bytes, points.data.size() + kCount * screen) << NameOf(type);
    EXPECT_LE(residence.bytes, points.data.size() + kCount * (screen + 32)) << NameOf(type);
    EXPECT_LE(queue_->device().counters().used_bytes, residence.bytes / 16 * 17 + 4 * kKiB);
  }
}

TEST_F(SegmentsTest, FullRowsLeaveTheDeviceBeforeScreensDo) {
  const KnnData data = Normal(20000, 128);
  std::vector<SnapshotPtr> indexes;
  for (int i = 0; i < 4; ++i) {
    ASSERT_OK_AND_ASSIGN(indexes.emplace_back(), LoadIndex(*queue_, data.points));
  }
  int64_t full_rows = 0;
  for (const SnapshotPtr& index : indexes) {
    ExpectExact(index, data, {10});
    full_rows += ResidenceOf(index).full_rows;
  }
  EXPECT_LT(full_rows, 4 * 20000);
  for (const SnapshotPtr& index : indexes) EXPECT_EQ(ResidenceOf(index).searchable_rows, 20000);
}

TEST(MappedRowsTest, SeveralThreadsStageALargeRange) {
  const TestDevices machine(256 * kMiB, 0, 1, {.poison_buffers = true, .copy_as_gpu = true});
  const Device::QueueLoan queue = machine.Borrow();
  Random random(15);
  const Tensor bytes = RandomBits(random, {DataType::kUint8, {20 * kMiB + 7}});
  const Bytes wanted = bytes.data.Sub(5, 20 * kMiB + 1);
  ASSERT_OK_AND_ASSIGN(const Buffer target, queue->Allocate(wanted.size()));
  ASSERT_OK(FetchRange(*queue, *Value::Mapped(bytes), 5, wanted.size(), target, 0));
  EXPECT_TRUE(Holds(*Value::OnDevice({DataType::kUint8, {20 * kMiB + 1}}, target), *queue, wanted));
}

TEST(PieceReaderTest, ALargePieceArrivesWholeInSeveralSteps) {
  const TestDevices machine(256 * kMiB, 0, 1, {.poison_buffers = true, .copy_as_gpu = true});
  const Device::QueueLoan queue = machine.Borrow();
  Random random(16);
  constexpr int64_t kPieceRows = 170'001;
  const Tensor bytes = RandomBits(random, {DataType::kUint8, {2 * kPieceRows, 101}});
  const ValuePtr matrix = Value::OnHost(bytes);
  knn::ValueSizes sizes;
  const knn::StoredRows rows{knn::Space::Of(DataType::kUint8, 101, {}), matrix.get(), &sizes, 0,
                             2 * kPieceRows};
  knn::PieceReader reader(*queue, rows, kPieceRows);
  for (const int64_t first : {int64_t{0}, kPieceRows}) {
    ASSERT_OK_AND_ASSIGN(const knn::Rows piece, reader.Next());
    const Tensor wanted = RowsOf(bytes, first, kPieceRows);
    EXPECT_TRUE(Holds(*Value::OnDevice(wanted.spec, piece.values), *queue, wanted.data));
  }
}

TEST_F(SegmentsTest, OnlyThePartitionsThatDoNotFitAreStreamed) {
  const KnnData data = Normal(150000, 128);
  ASSERT_OK_AND_ASSIGN(const SnapshotPtr index, LoadIndex(*queue_, data.points));
  const Residence residence = ResidenceOf(index);
  EXPECT_GT(residence.searchable_rows, 50000);
  EXPECT_LT(residence.searchable_rows, 150000);
  ExpectExact(index, data, {10});
}

}  // namespace
}  // namespace clserve
