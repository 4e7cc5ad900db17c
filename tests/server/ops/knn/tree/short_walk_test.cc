// A walk of a tree of short rows loses no neighbour, whatever the axes. Most of these tests choose
// the axes themselves, since the server would not build a tree on bad ones.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "reference/knn.h"
#include "server/ops/knn/short_rows/principal_axes.h"
#include "server/ops/knn/tree/walk.h"
#include "server/ops/knn/tree_supply.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/server/ops/knn/flat_rows.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve::knn {
namespace {

constexpr int64_t kD = 44;

Axes AxesOf(const Tensor& sample, int64_t width = 8) {
  return PrincipalAxes(InFloat64(sample), sample.spec.shape[1], false).Unmixed(width);
}

// The first seven coordinate axes, stretched by `scale`, through a point with every coordinate at
// `centre`.
Axes CoordinateAxes(double centre, double scale = 1) {
  std::vector<double> directions(7 * kD);
  for (int64_t axis = 0; axis < 7; ++axis) directions[axis * kD + axis] = scale;
  return AxesAlong(std::vector<double>(kD, centre), directions);
}

class ShortWalkTest : public testing::TestWithParam<KernelVariant> {
 protected:
  void ExpectExact(const KnnData& data, const Axes& axes, int64_t k = 5) {
    ASSERT_LE(axes.error, kMaxAxesError);
    ASSERT_OK_AND_ASSIGN(const Rows points, Upload(data.points));
    ASSERT_OK_AND_ASSIGN(const Rows queries, Upload(data.queries));
    ASSERT_OK_AND_ASSIGN(const Tree tree, BuildShortTree(*queue_, points, axes, {}));
    SearchTask task{.queries = queries, .k = k};
    ASSERT_OK(task.AllocateResults(*queue_));
    ASSERT_OK(WalkTree(*queue_, tree, Points(points), task, {INT64_MAX, queries.count}));
    ASSERT_OK_AND_ASSIGN(const auto rows, queue_->Fetch<uint32_t>(task.rows, queries.count * k));
    const Tensor sums = Tensor::Allocate({data.points.spec.dtype, {queries.count, k}});
    ASSERT_OK(queue_->Read(task.sums, 0, sums.data));
    ASSERT_OK(queue_->Finish());

    const reference::Neighbours expected =
        reference::Knn(data.points, data.queries, {k}, Metric::kSquaredEuclidean);
    EXPECT_THAT(rows, testing::ElementsAreArray(ValuesOf<int64_t>(expected.indices)));
    EXPECT_TRUE(SameTensor(sums, expected.distances));
  }

  absl::StatusOr<Rows> Upload(const Tensor& rows) {
    ASSIGN_OR_RETURN(const Buffer values, queue_->Allocate(rows.data.size()));
    RETURN_IF_ERROR(queue_->Write(rows.data, values));
    return Rows{{rows.spec.dtype, rows.spec.shape[1]}, rows.spec.shape[0], values};
  }

  // Rows of a lattice with this `spacing`, in the first three coordinates. Short rows along
  // CoordinateAxes are as far apart as these are, and most distances tie.
  template <typename Real>
  KnnData Lattice(double spacing) {
    const auto rows = [&](int64_t count) {
      std::vector<Real> values(count * kD);
      for (int64_t i = 0; i < count * kD; ++i) {
        if (i % kD < 3) values[i] = spacing * RandomInt(random_, -4, 4);
      }
      return Tensor::Of({count, kD}, values);
    };
    return {rows(701), rows(33)};
  }

  Random random_{6};
  const TestDevices machine_{256 * kMiB, 256 * kMiB, 1, GetParam().device};
  const Device::QueueLoan queue_ = machine_.Borrow();
};

// Small enough for Oclgrind.
using ShortTreeKernels = ShortWalkTest;

INSTANTIATE_TEST_SUITE_P(, ShortWalkTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, ShortTreeKernels, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(ShortTreeKernels, SiftAndMeasure) {
  ExpectExact({FlatRows<float>(random_, 150, kD), FlatRows<float>(random_, 2, kD)},
              CoordinateAxes(0));
}

TEST_P(ShortWalkTest, EveryKindOfData) {
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    const KnnData narrow = MakeKnnData(random_, kind, DataType::kFloat32, 701, 11, 27);
    ExpectExact(narrow, AxesOf(narrow.points));
    const KnnData wide = MakeKnnData(random_, kind, DataType::kFloat64, 701, 11, 131);
    ExpectExact(wide, AxesOf(wide.points, 16));
  }
}

TEST_P(ShortWalkTest, AxesThatSuitOnlySomeOfTheRows) {
  const auto rows = [&](int64_t count, const Flat& flat) {
    return FlatRows<float>(random_, count, kD, flat);
  };
  const Flat usual{.noise = 0};
  const Axes axes = AxesOf(rows(512, usual));
  for (const Flat& other :
       {usual, Flat{.number = 1}, Flat{.number = 1, .scale = 1e4}, Flat{.offset = 1e3}}) {
    SCOPED_TRACE(absl::StrCat(other.number, " ", other.scale, " ", other.offset));
    const Tensor mixed = rows(701, usual);
    std::ranges::copy(rows(300, other).As<float>(), mixed.As<float>().begin());
    ExpectExact({rows(701, usual), rows(11, other)}, axes);
    ExpectExact({rows(701, other), rows(11, other)}, axes);
    ExpectExact({mixed, rows(11, usual)}, axes, 1);
  }
}

// In each of these, some error makes the short sum of a neighbour exceed its true one.
TEST_P(ShortWalkTest, TiesThatEachErrorWouldBreak) {
  // The axes are too long.
  ExpectExact(Lattice<float>(1), CoordinateAxes(0, 1 + 3e-8));
  ExpectExact(Lattice<double>(1), CoordinateAxes(0, 1 + 3e-8));
  // Far from the centre, rounding moves short rows by more than the spacing.
  ExpectExact(Lattice<float>(1), CoordinateAxes(1e8 / 3));
  ExpectExact(Lattice<double>(1), CoordinateAxes(1e16 / 3));
}

// The squares of the rows' differences underflow more often than those of their short rows.
TEST_P(ShortWalkTest, TheSmallestValues) {
  Axes axes = AxesOf(FlatRows<double>(random_, 512, kD));
  std::ranges::fill(axes.centre, 0);
  ExpectExact({FlatRows<float>(random_, 701, kD, {.scale = 0x1p-75}),
               FlatRows<float>(random_, 9, kD, {.scale = 0x1p-75})},
              axes);
  ExpectExact({FlatRows<double>(random_, 701, kD, {.scale = 0x1p-538}),
               FlatRows<double>(random_, 9, kD, {.scale = 0x1p-538})},
              axes);
}

TEST_P(ShortWalkTest, TheLargestValues) {
  ExpectExact(Lattice<float>(3e17), CoordinateAxes(1.2e18));
  ExpectExact(Lattice<double>(2e152), CoordinateAxes(8e152));
}

TEST_P(ShortWalkTest, EnoughQueriesToBeSortedAndAllThePoints) {
  const Tensor points = FlatRows<float>(random_, 701, kD);
  ExpectExact({points, FlatRows<float>(random_, 3, kD)}, AxesOf(points), 701);
  const int64_t many = queue_->facts().is_cpu ? 515 : 32771;
  ExpectExact({points, FlatRows<float>(random_, many, kD)}, AxesOf(points));
}

TEST_P(ShortWalkTest, VisitsFewPointsOfAFlat) {
  const Flat flat{.dimensions = 3};
  const Tensor given = FlatRows<float>(random_, 30'000, kD, flat);
  ASSERT_OK_AND_ASSIGN(const Rows points, Upload(given));
  ASSERT_OK_AND_ASSIGN(const Rows queries, Upload(FlatRows<float>(random_, 9, kD, flat)));
  ASSERT_OK_AND_ASSIGN(const Tree tree, BuildShortTree(*queue_, points, AxesOf(given), {}));
  ASSERT_OK_AND_ASSIGN(const auto visits,
                       CountVisits(*queue_, tree, Points(points), queries, 5, INFINITY, INT64_MAX));
  EXPECT_THAT(visits,
              testing::Each(testing::Field(&VisitCount::all, testing::Lt(points.count / 5))));
}

TEST_P(ShortWalkTest, ASampleChoosesTheWidthIfASearchIsLongEnough) {
  const auto width_for = [&](const Flat& flat, double brute_force_seconds) -> int64_t {
    const Points points(Upload(FlatRows<float>(random_, 20'000, kD, flat)).value());
    const Workload work{queue_->facts(), points.space(), points.count(), 1 << 20, 10};
    const TreePtr tree =
        TreeSupply({}, {}).TreeFor(*queue_, points, work, brute_force_seconds).value();
    return tree != nullptr ? tree->tree.space.d : 0;
  };
  EXPECT_EQ(width_for({.dimensions = 6, .noise = 0}, 1e3), 8);
  EXPECT_EQ(width_for({.dimensions = 13, .noise = 0}, 1e3), 16);
  EXPECT_EQ(width_for({.noise = 100}, 1e3), kD);
  EXPECT_EQ(width_for({.dimensions = 6, .noise = 0}, 1e-4), 0);
}

}  // namespace
}  // namespace clserve::knn
