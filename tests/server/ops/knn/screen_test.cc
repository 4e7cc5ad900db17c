// Each format of the screen, which a search of small data would seldom choose, loses no neighbour.

#include "server/ops/knn/brute_force/screen/screen.h"

#include <array>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/knn/shuffle.h"
#include "reference/knn.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "server/ops/knn/brute_force/screen/sweep_launch.h"
#include "server/ops/knn/short_rows/principal_axes.h"
#include "tests/server/ops/knn/flat_rows.h"
#include "tests/server/ops/knn/screen_fixture.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve::knn {
namespace {

class KnnScreenTest : public ScreenFixture {
 protected:
  // Searches through each screen, and returns the most queries that one left unfinished. With a
  // `gap`, the coarse one folds as if the points had it. With `axes`, the rows are short.
  int64_t CheckScreens(const KnnData& data, Metric metric, int64_t k, double gap = 0,
                       const Axes* axes = nullptr) {
    const Space space{data.points.spec.dtype, data.points.spec.shape[1], metric};
    const Tensor expected =
        Repeated(reference::Knn(data.points, data.queries, {k}, metric).indices, repeats_);
    const KnnData searched = {data.points, Repeated(data.queries, repeats_)};
    int64_t most = 0;
    for (const ScreenFormat& format : ScreenFormat::AllOfWidth(
             queue_->facts(), space, axes != nullptr ? axes->width : space.d)) {
      SCOPED_TRACE(NameOf(format.code));
      const absl::StatusOr<int64_t> unfinished =
          Check(space, format, gap, axes, searched, expected);
      EXPECT_OK(unfinished);
      most = std::max(most, unfinished.value_or(0));
    }
    return most;
  }

  // The same for both metrics, with short rows on the principal axes of `sample`.
  void CheckShortScreens(const KnnData& data, const Tensor& sample, int64_t width, double gap = 0) {
    for (const Metric metric : {Metric::kEuclidean, Metric::kInnerProduct}) {
      const bool of_products = metric == Metric::kInnerProduct;
      const Axes axes =
          PrincipalAxes(InFloat64(sample), sample.spec.shape[1], of_products).Leading(width);
      ASSERT_LE(axes.error, kMaxAxesError);
      EXPECT_EQ(CheckScreens(data, metric, 5, of_products ? 0 : gap, &axes), 0) << of_products;
    }
  }

  absl::StatusOr<std::vector<double>> Shortened(const Tensor& rows, const Axes& axes) {
    ASSIGN_OR_RETURN(const Rows uploaded, Upload({DataType::kFloat64, rows.spec.shape[1]}, rows));
    ASSIGN_OR_RETURN(const RowShortener shortener, RowShortener::Upload(*queue_, axes));
    ASSIGN_OR_RETURN(const Rows shortened, shortener.Shorten(*queue_, uploaded));
    return queue_->Fetch<double>(shortened.values, shortened.count * axes.width);
  }

  // How many times the searches repeat their queries. The naive scan takes them only once.
  int64_t repeats_ = 1;
  // Whether any search has swept through warpgroups.cl.
  bool used_warpgroups_ = false;

 private:
  absl::StatusOr<int64_t> Check(const Space& space, const ScreenFormat& format, double gap,
                                const Axes* axes, const KnnData& data, const Tensor& expected) {
    ASSIGN_OR_RETURN(const Rows uploaded, Upload(space, data.points));
    const Points points(uploaded);
    ASSIGN_OR_RETURN(const Rows queries, Upload(space, data.queries));
    SearchTask task{.queries = queries, .k = expected.spec.shape[1]};
    const int64_t places = task.queries.count * task.k;
    RETURN_IF_ERROR(task.AllocateResults(*queue_));
    ASSIGN_OR_RETURN(Frame frame, ChooseFrame(*queue_, points, format, axes));
    if (format.coarse() && gap > 0) frame.extent.gap = gap;
    ASSIGN_OR_RETURN(const Screen screen, Screen::Build(*queue_, points, format, frame));
    int64_t unfinished = 0;
    std::vector<Tactics> all_tactics = {{}, {.defers = true}};
    if (repeats_ > 1) {
      all_tactics.push_back({.scouted = points.count()});
      all_tactics.push_back({.defers = true, .scouted = points.count() / 8});
    }
    for (const Tactics& tactics : all_tactics) {
      // The inflation makes the lists long enough for every point.
      const Plan plan = PlanRounds(facts(), {space, points.count(), task.queries.count, task.k},
                                   {format, 50}, tactics);
      ASSIGN_OR_RETURN(const UnfinishedQueries left,
                       RunRounds(*queue_, points, &screen, task, plan));
      ASSIGN_OR_RETURN(const auto rows, queue_->Fetch<uint32_t>(task.rows, places));
      ASSIGN_OR_RETURN(const auto tally, queue_->Fetch<Tally>(left.tally, 1));
      EXPECT_THAT(rows, testing::ElementsAreArray(ValuesOf<int64_t>(expected)))
          << tactics.defers << " " << tactics.scouted;
      unfinished += tally[0].unfinished;
      used_warpgroups_ |= std::ranges::any_of(plan.rounds, [&](const Round& round) {
        return round.capacity > 0 &&
               WarpgroupsFor(facts(), format, plan.pass, round.end - round.begin);
      });
    }
    return unfinished;
  }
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

// These widths have each shape of work-group, for codes of both kinds. The first points are enough
// for a sweep to rely on their order, and their last window is full only with its padding.
TEST_P(KnnScreenTest, ManyQueriesGoThroughWarpgroups) {
  if (!facts().has_warpgroups) GTEST_SKIP() << "this variant has no wgmma";
  repeats_ = 11 * facts().compute_units + 5;
  for (const auto& [n, d] : {std::pair(36'851, 44), {6007, 420}}) {
    const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, n, 11, d);
    used_warpgroups_ = false;
    EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5), 0) << d;
    EXPECT_TRUE(used_warpgroups_) << d;
  }
}

TEST_P(KnnScreenTest, ShortProductsGoThroughFiveWarpgroups) {
  if (!facts().has_warpgroups) GTEST_SKIP() << "this variant has no wgmma";
  repeats_ = 55L * facts().compute_units;
  const ScreenFormat format = ScreenFormat::Fine(facts(), {DataType::kFloat32, 17});
  ASSERT_EQ(WarpgroupsOf(facts(), format, 11 * repeats_).value().count, 5);
  const KnnData data = MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, 3001, 11, 17);
  EXPECT_EQ(CheckScreens(data, Metric::kEuclidean, 5), 0);
  EXPECT_TRUE(used_warpgroups_);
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
      CheckShortScreens(data, data.points, 24, std::pow(10, low - 5));
    }
  };
  check(FarRows<float>, -16, 18);
  check(FarRows<double>, -151, 152);
}

// Rows of a Hadamard matrix of 64 are exactly orthonormal. Here each leans toward the next.
TEST_P(ScreenKnnKernelTest, ShortRowsAreWithinTheirErrorOfThoseOnOrthogonalAxes) {
  constexpr int64_t kD = 70;
  constexpr int64_t kWidth = 8;
  constexpr int64_t kCount = 5;
  const auto axis = [](int64_t i, int64_t j) {
    return j >= 64 ? 0 : std::popcount<uint64_t>(i & j) % 2 == 0 ? 0.125 : -0.125;
  };
  // The first rows lie in the span of the axes, where the length of the rest is least certain.
  const std::vector<double> centre =
      ValuesOf<double>(RandomNormal(random_, {DataType::kFloat64, {kD}}));
  const Tensor exact = RandomNormal(random_, {DataType::kFloat64, {kCount, kWidth}});
  std::vector<double> rows;
  for (int64_t row = 0; row < kCount; ++row) {
    const std::span<double> along = exact.As<double>().subspan(row * kWidth, kWidth);
    along.back() = row < 3 ? 0 : std::abs(along.back());
    for (int64_t j = 0; j < kD; ++j) {
      rows.push_back(j == kD - 1 ? centre[j] + along.back() : centre[j]);
      for (int64_t i = 0; i + 1 < kWidth; ++i) rows.back() += along[i] * axis(i, j);
    }
  }
  for (const double lean : {0.0, 1e-8}) {
    std::vector<double> directions;
    for (int64_t i = 0; i + 1 < kWidth; ++i) {
      for (int64_t j = 0; j < kD; ++j) {
        directions.push_back((1 - lean) * axis(i, j) - lean * axis((i + 1) % (kWidth - 1), j));
      }
    }
    const Axes axes = AxesAlong(centre, directions);
    ASSERT_LE(axes.error, kMaxAxesError);
    ASSERT_OK_AND_ASSIGN(const std::vector<double> shortened,
                         Shortened(Tensor::Of({kCount, kD}, rows), axes));
    double worst = 0;
    for (int64_t first = 0; first < kCount * kWidth; first += kWidth) {
      double length = 0;
      double error = 0;
      for (int64_t i = first; i < first + kWidth; ++i) {
        length = std::hypot(length, exact.As<double>()[i]);
        error = std::hypot(error, shortened[i] - exact.As<double>()[i]);
      }
      worst = std::max(worst, error / length);
    }
    EXPECT_LE(worst, axes.error) << lean;
    // The error does grow as the root of the lean.
    EXPECT_GE(worst, std::sqrt(lean));
  }
}

// The counts give a GPU's work-groups from one band to as many as they can take, and the last is
// never full. The axes are the first coordinates, so only the length of the rest is rounded.
TEST_P(KnnScreenTest, ShortRowsOfAnyCountAndWidth) {
  constexpr int64_t kD = 267;
  for (const int64_t width : {8, 40, 200}) {
    std::vector<double> directions((width - 1) * kD);
    for (int64_t i = 0; i + 1 < width; ++i) directions[i * kD + i] = 1;
    const Axes axes = AxesAlong(std::vector<double>(kD), directions);
    for (const int64_t count :
         {int64_t{1}, 8200 / std::max<int64_t>(width, 32) * facts().compute_units + 3}) {
      SCOPED_TRACE(absl::StrCat(count, " rows of ", width));
      const Tensor rows = RandomNormal(random_, {DataType::kFloat64, {count, kD}});
      std::vector<double> expected;
      for (int64_t row = 0; row < count; ++row) {
        const std::span<double> given = rows.As<double>().subspan(row * kD, kD);
        const auto rest = given.begin() + width - 1;
        expected.insert(expected.end(), given.begin(), rest);
        expected.push_back(std::sqrt(std::inner_product(rest, given.end(), rest, 0.0)));
      }
      ASSERT_OK_AND_ASSIGN(const std::vector<double> shortened, Shortened(rows, axes));
      EXPECT_THAT(shortened, testing::Pointwise(testing::DoubleNear(1e-12), expected));
    }
  }
}

TEST_P(KnnScreenTest, ShortRowsOfEveryKindOfData) {
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, 701, 11, 131);
    CheckShortScreens(data, data.points, 8);
    CheckShortScreens(data, data.points, 72, /*gap=*/0.1);
  }
}

TEST_P(KnnScreenTest, ShortRowsOnAxesThatSuitOnlySomeOfTheRows) {
  const auto rows = [&](int64_t count, const Flat& flat) {
    return FlatRows<float>(random_, count, 44, flat);
  };
  const Flat usual{.noise = 0};
  for (const Flat& other :
       {usual, Flat{.number = 1}, Flat{.number = 1, .scale = 1e4}, Flat{.offset = 1e3}}) {
    SCOPED_TRACE(absl::StrCat(other.number, " ", other.scale, " ", other.offset));
    const Tensor sample = rows(512, usual);
    const Tensor mixed = rows(701, usual);
    std::ranges::copy(rows(300, other).As<float>(), mixed.As<float>().begin());
    CheckShortScreens({rows(701, usual), rows(11, other)}, sample, 24);
    CheckShortScreens({rows(701, other), rows(11, other)}, sample, 24, /*gap=*/0.1);
    CheckShortScreens({mixed, rows(11, usual)}, sample, 24);
  }
}

// These rows are far from the centre of the axes, and in their span. Rounding then moves a short
// row much farther than the rows are from each other.
TEST_P(KnnScreenTest, ShortRowsThatRoundingMovesPastTheirNeighbours) {
  const Flat flat{.dimensions = 3, .noise = 0};
  const Axes axes =
      PrincipalAxes(InFloat64(FlatRows<double>(random_, 512, 44, flat)), 44, true).Leading(24);
  const auto far_rows = [&](int64_t count) {
    Tensor rows = FlatRows<double>(random_, count, 44, flat);
    for (int64_t i = 0; i < count * 44; ++i)
      rows.As<double>()[i] += 1e10 * axes.basis[i % 44 * axes.width];
    return rows;
  };
  EXPECT_EQ(CheckScreens({far_rows(701), far_rows(33)}, Metric::kEuclidean, 5, 0, &axes), 0);
}

TEST(PrincipalAxesTest, ASampleShowsHowFewCoordinatesWillDo) {
  constexpr int64_t kD = 96;
  Random random(4);
  const auto normal = ValuesOf<double>(RandomNormal(random, {DataType::kFloat64, {64, kD}}));
  EXPECT_NEAR(DirectionsFilled(normal, kD), kD, kD / 4.0);
  const Flat flat{.dimensions = 12, .offset = 100};
  EXPECT_NEAR(DirectionsFilled(InFloat64(FlatRows<double>(random, 64, kD, flat)), kD), 12, 4);

  const PrincipalAxes principal(InFloat64(FlatRows<double>(random, 1024, kD, flat)), kD, false);
  const std::vector<double> inflations = principal.Inflations(
      std::array{ShortScreen{8}, ShortScreen{16}, ShortScreen{16, /*blur=*/0.2}}, 1e-3);
  EXPECT_GT(inflations[0], 3);
  EXPECT_LT(inflations[1], 1.2);
  EXPECT_GT(inflations[2], 3);
}

}  // namespace
}  // namespace clserve::knn
