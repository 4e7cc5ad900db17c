// Each format of the screen, which a search of small data would seldom choose, loses no neighbour.

#include "server/ops/knn/brute_force/screen/screen.h"

#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/knn/shuffle.h"
#include "reference/knn.h"
#include "server/opencl/device.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve::knn {
namespace {

class KnnScreenTest : public testing::TestWithParam<KernelVariant> {
 protected:
  // Searches through each screen, and returns the most queries that one left unfinished. With a
  // `gap`, the coarse one folds as if the points had it.
  int64_t CheckScreens(const KnnData& data, Metric metric, int64_t k, double gap = 0) {
    const Space space{data.points.spec.dtype, data.points.spec.shape[1], metric};
    const Tensor expected = reference::Knn(data.points, data.queries, {k}, metric).indices;
    int64_t most = 0;
    for (const std::optional<ScreenFormat>& format :
         {ScreenFormat::Coarse(queue_->facts(), space),
          std::optional(ScreenFormat::Fine(queue_->facts(), space))}) {
      if (!format) continue;
      SCOPED_TRACE(NameOf(format->code));
      const absl::StatusOr<int64_t> unfinished = Check(space, *format, gap, data, expected);
      EXPECT_OK(unfinished);
      most = std::max(most, unfinished.value_or(0));
    }
    return most;
  }

  Random random_{3};

 private:
  absl::StatusOr<Rows> Upload(const Space& space, const Tensor& rows) {
    ASSIGN_OR_RETURN(const Buffer values, queue_->Allocate(rows.data.size()));
    RETURN_IF_ERROR(queue_->Write(rows.data, values));
    return Rows{space, rows.spec.shape[0], values};
  }

  absl::StatusOr<int64_t> Check(const Space& space, const ScreenFormat& format, double gap,
                                const KnnData& data, const Tensor& expected) {
    ASSIGN_OR_RETURN(const Rows uploaded, Upload(space, data.points));
    const Points points(uploaded);
    ASSIGN_OR_RETURN(const Rows queries, Upload(space, data.queries));
    SearchTask task{.queries = queries, .k = expected.spec.shape[1]};
    const int64_t places = task.queries.count * task.k;
    RETURN_IF_ERROR(task.AllocateResults(*queue_));
    ASSIGN_OR_RETURN(Frame frame, ChooseFrame(*queue_, points, format));
    if (format.coarse() && gap > 0) frame.spread.gap = gap;
    ASSIGN_OR_RETURN(const Screen screen, Screen::Build(*queue_, points, format, frame));
    // The inflation makes the lists long enough for every point.
    const Plan plan =
        PlanSearch(queue_->facts(), {space, points.count(), task.queries.count, task.k},
                   std::array{ScreenOption{format, 50}}, /*may_scan=*/false);
    ASSIGN_OR_RETURN(const Leftovers left, RunRounds(*queue_, points, &screen, task, plan));

    ASSIGN_OR_RETURN(const auto rows, queue_->Fetch<uint32_t>(task.rows, places));
    ASSIGN_OR_RETURN(const auto tally, queue_->Fetch<Tally>(left.tally, 1));
    EXPECT_THAT(rows, testing::ElementsAreArray(ValuesOf<int64_t>(expected)));
    return tally[0].unfinished;
  }

  Budget host_{"the host", 256 * kMiB};
  const std::unique_ptr<Device> device_ =
      Device::Open(SelectDevices("").value().front(), 64 * kMiB, GetParam().device, host_).value();
  const Device::QueueLoan queue_ = device_->BorrowQueue().value();
};

// Small enough for Oclgrind.
using ScreenKnnKernelTest = KnnScreenTest;

INSTANTIATE_TEST_SUITE_P(Variants, KnnScreenTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, ScreenKnnKernelTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(ScreenKnnKernelTest, ShortAndLongRows) {
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 193, 1, 131);
  EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 2), 0);
}

TEST(KnnShuffleTest, PositionsAndRowsAreInverses) {
  for (const uint32_t count : {1U, 2U, 3U, 64U, 1000U, 4097U, 1U << 30}) {
    for (uint32_t position = 0; position < std::min(count, 5000U); ++position) {
      ASSERT_EQ(PositionOfRow(ShuffledRow(position, count), count), position) << count;
    }
  }
}

TEST_P(KnnScreenTest, EveryKindOfData) {
  for (const DataKind kind : kAllDataKinds) {
    for (const int64_t d : {16, 44, 131}) {
      SCOPED_TRACE(absl::StrCat(NameOf(kind), " d=", d));
      const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, 701, 11, d);
      EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5), 0);
      EXPECT_EQ(CheckScreens(data, Metric::kInnerProduct, 5), 0);
      for (const double gap : {1e-6, 0.1}) {
        EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5, gap), 0) << gap;
      }
    }
  }
}

// The largest products are those of the points that integers clamp, and of the queries whose length
// is nearly all in one coordinate.
TEST_P(KnnScreenTest, InnerProductsWithHeavyTails) {
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 2003, 67, 44);
  for (const Tensor& rows : {data.points, data.queries}) {
    for (float& value : rows.As<float>()) value = std::pow(value, 7);
  }
  EXPECT_EQ(CheckScreens(data, Metric::kInnerProduct, 10), 0);
}

// Rows near one far point or its opposite, each times a power of ten from `least` to `most`.
template <typename Real>
Tensor FarRows(Random& random, int64_t count, int64_t least, int64_t most) {
  constexpr int64_t kD = 44;
  std::normal_distribution<double> normal;
  std::vector<Real> values;
  for (int64_t row = 0; row < count; ++row) {
    const double factor = (row % 2 == 0 ? 1 : -1) * std::pow(10, RandomInt(random, least, most));
    for (int64_t j = 0; j < kD; ++j)
      values.push_back(factor * (std::sin(j) + 1e-5 * normal(random)));
  }
  return Tensor::Of({count, kD}, std::move(values));
}

// The sizes reach both limits of each type, so that scales, products and sums overflow or vanish.
TEST_P(KnnScreenTest, NearTiesAmongRowsOfAnySize) {
  const auto check = [&](auto far_rows, int64_t least, int64_t most) {
    for (const auto& [low, high] : {std::pair(least, least), {most, most}, {least, most}}) {
      SCOPED_TRACE(absl::StrCat("points from 1e", low, " to 1e", high));
      const KnnData data = {far_rows(random_, 701, low, high),
                            far_rows(random_, 33, 2 * least, most)};
      EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5), 0);
      EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5, std::pow(10, low - 5)), 0);
      EXPECT_EQ(CheckScreens(data, Metric::kInnerProduct, 5), 0);
    }
  };
  check(FarRows<float>, -16, 18);
  check(FarRows<double>, -151, 152);
}

}  // namespace
}  // namespace clserve::knn
