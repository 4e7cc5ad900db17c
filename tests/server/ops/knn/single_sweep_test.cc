// A single sweep gives each query its nearest points, or says that it has not finished it.

#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/knn/shuffle.h"
#include "reference/knn.h"
#include "server/ops/knn/brute_force/run_rounds.h"
#include "tests/server/ops/knn/screen_fixture.h"
#include "tests/support/knn_data.h"
#include "tests/support/status_matchers.h"

namespace clserve::knn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Sweeping {
  int64_t k = 1;
  // How many times the search repeats the queries. The naive scan takes them only once.
  int64_t repeats = 1;
  // Unless it is 0, the size of a pass.
  int64_t pass = 0;
  std::optional<double> max_sum = std::nullopt;
  // Unless it is 0, only so many of the first points are eligible. It is a multiple of 32.
  int64_t eligible = 0;
};

class SingleSweepTest : public ScreenFixture {
 protected:
  void SetUp() override {
    if (!facts().has_warpgroups) GTEST_SKIP() << "this variant has no wgmma";
  }

  // Checks the finished queries, and returns the others in order.
  std::vector<uint32_t> Unfinished(const KnnData& data, const Sweeping& how = {}) {
    absl::StatusOr<std::vector<uint32_t>> unfinished = Sweep(data, how);
    EXPECT_OK(unfinished);
    return std::move(unfinished).value_or(std::vector<uint32_t>());
  }

  KnnData Normal(int64_t n, int64_t m, int64_t d) {
    return MakeKnnData(random_, DataKind::kNormal, DataType::kFloat32, n, m, d);
  }

 private:
  static std::vector<uint32_t> Expected(const KnnData& data, const Sweeping& how) {
    Tensor points = data.points;
    if (how.eligible > 0) {
      points.data = points.data.Sub(0, points.data.size() / points.spec.shape[0] * how.eligible);
      points.spec.shape[0] = how.eligible;
    }
    const KnnOptions options{.k = how.k, .max_distance = how.max_sum};
    const std::vector<int64_t> rows = ValuesOf<int64_t>(
        Repeated(reference::Knn(points, data.queries, options, Metric::kSquaredEuclidean).indices,
                 how.repeats));
    return {rows.begin(), rows.end()};
  }

  absl::StatusOr<std::vector<uint32_t>> Sweep(const KnnData& data, const Sweeping& how) {
    const Space space{data.points.spec.dtype, data.points.spec.shape[1], Metric::kSquaredEuclidean};
    ASSIGN_OR_RETURN(const Rows uploaded, Upload(space, data.points));
    const Points points(uploaded);
    ASSIGN_OR_RETURN(const Rows queries, Upload(space, Repeated(data.queries, how.repeats)));
    SearchTask task{.queries = queries, .k = how.k, .limit = space.LimitOfSums(how.max_sum)};
    RETURN_IF_ERROR(task.AllocateResults(*queue_));

    const ScreenFormat format = ScreenFormat::Fine(facts(), space);
    ASSIGN_OR_RETURN(const Frame frame, ChooseFrame(*queue_, points, format));
    ASSIGN_OR_RETURN(Screen screen, Screen::Build(*queue_, points, format, frame));
    std::vector<uint32_t> bits(how.eligible / 32, UINT32_MAX);
    bits.resize(RoundUp(points.count(), Bitmap::kPadding) / 32);
    ASSIGN_OR_RETURN(const Buffer bitmap, queue_->Upload(std::move(bits)));
    const Eligible eligible{{bitmap, points.count()}, how.eligible};
    if (how.eligible > 0) {
      task.eligible = &eligible;
      ASSIGN_OR_RETURN(screen, screen.Hiding(*queue_, &eligible, nullptr, 0));
    }

    std::optional<Plan> plan =
        PlanSingleSweep(facts(), {space, points.count(), queries.count, how.k}, {format});
    if (!plan) return absl::InternalError("a single sweep does not suit the problem");
    plan->pass = how.pass > 0 ? how.pass : queries.count;
    ASSIGN_OR_RETURN(const UnfinishedQueries left,
                     RunRounds(*queue_, points, &screen, task, *plan));
    ASSIGN_OR_RETURN(const auto rows, queue_->Fetch<uint32_t>(task.rows, queries.count * how.k));
    ASSIGN_OR_RETURN(const auto tally, queue_->Fetch<Tally>(left.tally, 1));
    std::vector<uint32_t> unfinished;
    if (tally[0].unfinished > 0) {
      ASSIGN_OR_RETURN(unfinished, queue_->Fetch<uint32_t>(left.which, tally[0].unfinished));
    }
    std::vector<uint32_t> expected = Expected(data, how);
    for (const uint32_t query : unfinished) {
      std::copy_n(rows.begin() + query * how.k, how.k, expected.begin() + query * how.k);
    }
    EXPECT_THAT(rows, testing::ElementsAreArray(expected));
    std::ranges::sort(unfinished);
    return unfinished;
  }
};

// Small enough for Oclgrind.
using SingleSweepKnnKernelTest = SingleSweepTest;

INSTANTIATE_TEST_SUITE_P(Variants, SingleSweepTest, testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, SingleSweepKnnKernelTest,
                         testing::ValuesIn(KernelVariants(true)),
                         testing::PrintToStringParamName());

TEST_P(SingleSweepKnnKernelTest, TakesPartOfAWorkGroupAndPartOfABlock) {
  EXPECT_THAT(Unfinished(Normal(130, 19, 5)), IsEmpty());
}

// These have each number of kept rows, odd and even steps, and each size of work-group.
TEST_P(SingleSweepTest, FinishesNormalData) {
  const int64_t filling = 4 * facts().compute_units;
  for (const auto& [n, d, k, repeats] : {std::array<int64_t, 4>{256, 32, 1, filling},
                                         {503, 101, 7, 1},
                                         {8001, 7, 13, 1},
                                         {600, 128, 1, filling},
                                         {300, 250, 2, filling}}) {
    EXPECT_THAT(Unfinished(Normal(n, 67, d), {.k = k, .repeats = repeats}), IsEmpty())
        << n << " x " << d;
  }
}

TEST_P(SingleSweepTest, KeepsToPassesAndLimitsAndEligiblePoints) {
  const KnnData data = Normal(2003, 150, 44);
  EXPECT_THAT(Unfinished(data, {.k = 5, .pass = 70}), IsEmpty());
  // Some queries have no point so near, and some have more than five.
  EXPECT_THAT(Unfinished(data, {.k = 5, .max_sum = 42}), IsEmpty());
  EXPECT_THAT(Unfinished(data, {.k = 5, .eligible = 320}), IsEmpty());
}

TEST_P(SingleSweepTest, EveryKindOfData) {
  for (const DataKind kind : kAllDataKinds) {
    SCOPED_TRACE(NameOf(kind));
    const KnnData data = MakeKnnData(random_, kind, DataType::kFloat32, 2003, 33, 44);
    for (const int64_t k : {1, 5}) Unfinished(data, {.k = k});
  }
}

// The sizes reach both limits of each type, so that scales, products and sums overflow or vanish.
TEST_P(SingleSweepTest, NearTiesAmongRowsOfAnySize) {
  const auto check = [&](auto far_rows, int64_t least, int64_t most) {
    size_t unfinished = 0;
    for (const auto& [low, high] : {std::pair(least, least), {most, most}, {least, most}}) {
      SCOPED_TRACE(absl::StrCat("points from 1e", low, " to 1e", high));
      unfinished +=
          Unfinished({far_rows(random_, 416, low, high), far_rows(random_, 33, 2 * least, most)},
                     {.k = 13})
              .size();
    }
    EXPECT_LT(unfinished, 3 * 33);
  };
  check(FarRows<float>, -16, 18);
  check(FarRows<double>, -151, 152);
}

// The screen cannot tell these points apart, and they are in more blocks than a lane keeps. All are
// in one column, so their list would have room for them.
TEST_P(SingleSweepTest, GivesUpAQueryWhoseLaneHasTooManyGoodRows) {
  constexpr int64_t kD = 44;
  constexpr uint32_t kCount = 2003;
  for (const uint32_t blocks : {7, 9}) {
    const KnnData data = Normal(kCount, 1, kD);
    // As the row nearest to the centre, each is sorted to the front of its block.
    std::ranges::fill(data.queries.As<float>(), 0);
    for (uint32_t block = 0; block < blocks; ++block) {
      const std::span<float> row =
          data.points.As<float>().subspan(ShuffledRow(block * kScreenBlock, kCount) * kD, kD);
      std::ranges::fill(row, 0);
      row[0] = 1e-6F * static_cast<float>(block + 1);
    }
    EXPECT_EQ(Unfinished(data).size(), blocks == 7 ? 0 : 1);
  }
}

// Clamping brings this query far nearer to the points than it is, so its bound holds none of them.
TEST_P(SingleSweepTest, GivesUpAQueryWhoseGuessIsWrong) {
  const KnnData data = Normal(2003, 3, 44);
  data.queries.As<float>()[2 * 44] = 1e6;
  EXPECT_THAT(Unfinished(data), ElementsAre(2));
}

}  // namespace
}  // namespace clserve::knn
