// The bitmaps that a device makes have the rows that the host finds.

#include <cmath>
#include <random>

#include "common/arithmetic.h"
#include "server/ops/knn/segments/key_columns.h"
#include "server/ops/knn/segments/live_bitmap.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve::knn {
namespace {

class BitmapTest : public testing::TestWithParam<KernelVariant> {
 protected:
  // Expects the `bitmap.points` rows from `first` on, in its bits, its count and its list.
  void ExpectRows(const Bitmap& bitmap, const RowSet& rows, int64_t first) {
    const std::vector<uint64_t> words = rows.Words(first, bitmap.points);
    ASSERT_TRUE(queue_->Fetch<uint64_t>(bitmap.bits, words.size()).value() == words);
    std::vector<uint32_t> expected;
    rows.ForEach(first, bitmap.points, [&](int64_t row) { expected.push_back(row - first); });
    ASSERT_EQ(bitmap.Count(*queue_).value(), std::ssize(expected));
    if (expected.empty()) return;
    ASSERT_OK_AND_ASSIGN(const Buffer listed, bitmap.List(*queue_, std::ssize(expected)));
    ASSERT_TRUE(queue_->Fetch<uint32_t>(listed, expected.size()).value() == expected);
  }

  // Adds an attribute whose rows take these values at random.
  void AddAttribute(const std::string& name, SeriesType type, const std::vector<Cell>& cells) {
    SeriesBuilder builder(type);
    while (builder.rows() < rows_.rows) builder.Add(cells[random_() % cells.size()]);
    rows_.attributes[name] = std::move(builder).Build();
    types_[name] = type;
  }

  // Checks each `where` on all rows but a few at either end. Returns the bytes of the keys.
  size_t ExpectAsOnHost(const std::vector<std::string>& wheres) {
    const Labels labels(rows_);
    KeyColumns columns(labels, kSkipped, rows_.rows - 2 * kSkipped);
    for (const std::string& where : wheres) {
      SCOPED_TRACE(where);
      const Condition condition = ParseCondition(where, types_).value();
      ExpectRows(columns.RowsMeeting(*queue_, condition).value(),
                 RowsMeeting(condition, labels, machine_.host, absl::OkStatus).value(), kSkipped);
    }
    return columns.HeldBytes();
  }

  // Checks every operator with each operand, on an attribute of these values. Returns the bytes of
  // a key.
  size_t ExpectEveryTestAsOnHost(SeriesType type, const std::vector<Cell>& cells,
                                 const std::vector<std::string>& operands) {
    AddAttribute("v", type, cells);
    std::vector<std::string> wheres = {R"({"v": null})", R"({"v": {"$exists": true}})"};
    for (const std::string& operand : operands) {
      for (const char* test : {"$eq", "$ne", "$lt", "$lte", "$gt", "$gte"}) {
        wheres.push_back(absl::StrCat(R"({"v": {")", test, R"(": )", operand, "}}"));
      }
      const std::string& other = operands[random_() % operands.size()];
      wheres.push_back(absl::StrCat(R"({"v": {"$gte": )", operand, R"(, "$lt": )", other, "}}"));
      wheres.push_back(absl::StrCat(R"({"v": {"$nin": [null, )", operand, ",", other, "]}}"));
    }
    return ExpectAsOnHost(wheres) / RoundUp(rows_.rows - 2 * kSkipped, Bitmap::kPadding);
  }

  static constexpr int64_t kSkipped = 7;

  std::mt19937 random_{3};
  TestDevices machine_{64 * kMiB, 256 * kMiB, 1, GetParam().device};
  Device::QueueLoan queue_ = machine_.Borrow();
  RowLabels rows_{.rows = 301};
  AttributeTypes types_;
};

// Small enough for Oclgrind.
using BitmapKnnKernelTest = BitmapTest;

INSTANTIATE_TEST_SUITE_P(Variants, BitmapTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Variants, BitmapKnnKernelTest, testing::ValuesIn(KernelVariants()),
                         testing::PrintToStringParamName());

TEST_P(BitmapTest, Integers) {
  const std::vector<std::string> operands = {
      "-9223372036854775808", "-6",  "-5", "0", "2.5", "4294967289", "4294967290",
      "9223372036854775807",  "1e30"};
  const auto key_bytes = [&](const std::vector<Cell>& cells) {
    return ExpectEveryTestAsOnHost(SeriesType::kInt64, cells, operands);
  };
  EXPECT_EQ(key_bytes({{}, -5L, 0L, 3L, 4294967289L}), 4);
  EXPECT_EQ(key_bytes({{}, -5L, 0L, 4294967290L}), 8);
  EXPECT_EQ(key_bytes({INT64_MIN + 1, 0L, INT64_MAX}), 8);
  EXPECT_EQ(key_bytes({Cell()}), 4);
  // These leave no key for a missing value.
  EXPECT_EQ(key_bytes({{}, INT64_MIN, 0L, INT64_MAX}), 0);
}

TEST_P(BitmapTest, Reals) {
  const auto special = [](const char* name) {
    return absl::StrCat(R"({"$numberDouble": ")", name, R"("})");
  };
  EXPECT_EQ(ExpectEveryTestAsOnHost(SeriesType::kFloat64,
                                    {{},
                                     -HUGE_VAL,
                                     -1.5,
                                     -5e-324,
                                     -0.0,
                                     0.0,
                                     5e-324,
                                     0x1p53,
                                     HUGE_VAL,
                                     std::nan(""),
                                     -std::nan("")},
                                    {special("-Infinity"), "-1.5", "-5e-324", "-0.0", "0",
                                     "9007199254740993", special("Infinity"), special("NaN")}),
            8);
}

TEST_P(BitmapTest, BooleansAndStrings) {
  EXPECT_EQ(ExpectEveryTestAsOnHost(SeriesType::kBool, {{}, false, true}, {"false", "true"}), 4);
  EXPECT_EQ(ExpectEveryTestAsOnHost(SeriesType::kBool, {true}, {"false", "true"}), 4);
  const std::vector<std::string> operands = {R"("")", R"("a")", R"("aa")", R"("b")", R"("\u00ff")"};
  EXPECT_EQ(ExpectEveryTestAsOnHost(SeriesType::kString, {{}, "", "a", "ab", "b", "é"}, operands),
            4);
  using Strings = std::vector<std::string>;
  EXPECT_EQ(ExpectEveryTestAsOnHost(SeriesType::kStringList, {{}, Strings(), Strings{"a", "b"}},
                                    operands),
            0);
}

TEST_P(BitmapTest, StringsThatAreSeldomRepeatedAreLeftToTheHost) {
  rows_.rows = 300'000;
  std::vector<Cell> cells;
  cells.reserve(rows_.rows);
  for (int64_t i = 0; i < rows_.rows; ++i) cells.emplace_back(absl::StrCat(i));
  AddAttribute("v", SeriesType::kString, cells);
  EXPECT_EQ(ExpectAsOnHost({R"({"v": {"$in": ["1", "22", "333"]}})", R"({"v": {"$lt": "3"}})"}), 0);
}

TEST_P(BitmapKnnKernelTest, ConditionsOnSeveralAttributes) {
  rows_.rows = 17'000;
  std::vector<Cell> cells = {{}};
  for (int64_t i = 0; i < 50; ++i) cells.emplace_back(i);
  AddAttribute("a", SeriesType::kInt64, cells);
  AddAttribute("b", SeriesType::kFloat64, {{}, 1.0, 2.0});
  AddAttribute("tags", SeriesType::kStringList, {{}, std::vector<std::string>{"x"}});
  types_["absent"] = SeriesType::kInt64;
  ExpectAsOnHost({R"({"a": {"$in": [1, 3, 5, 7, 8, 11, 13, 15, 17, 19, 49]}, "tags": "x"})",
                  R"({"$nor": [{"a": {"$lt": 9}}, {"b": 1}, {"absent": 1}, {"c": 1}, {"a": 20}]})",
                  R"({"$or": [{"a": 0, "b": {"$ne": 2}}, {"absent": null, "a": 7}]})"});
}

TEST_P(BitmapKnnKernelTest, PickedAndToggledBits) {
  const auto has = [](int64_t row) { return row % 7 < 3; };
  ASSERT_OK_AND_ASSIGN(const Bitmap all,
                       Bitmap::Upload(*queue_, RowSet::Where(200, 0, has), 0, 200));
  ExpectRows(all.Picked(*queue_, {}, 33, 97).value(), RowSet::Where(200, 0, has), 33);
  const std::vector<uint32_t> which = {0, 3, 4, 64, 198, 199};
  ExpectRows(all.Picked(*queue_, queue_->Upload(which).value(), 0, 6).value(),
             RowSet::Where(6, 0, [&](int64_t i) { return has(which[i]); }), 0);
  ExpectRows(all.Toggled(*queue_, which).value(),
             RowSet::Where(200, 0,
                           [&](int64_t i) { return has(i) != (std::ranges::count(which, i) > 0); }),
             0);
}

TEST_P(BitmapTest, LiveRowsFollowTheGenerationsInAnyOrder) {
  constexpr int64_t kRows = 600'000;
  std::vector<RowSet> generations = {RowSet::All(kRows)};
  for (const int64_t step : {50'001, 3, 70'001, 1009}) {
    std::vector<std::pair<int64_t, int64_t>> runs;
    for (int64_t row = 1; row < kRows; row += step) runs.emplace_back(row, row + 1);
    runs.emplace_back(kRows - 1, kRows);
    generations.push_back(generations.back().WithoutRuns(runs));
  }
  LiveBitmap bitmap(kSkipped, kRows - 2 * kSkipped);
  for (const int number : {0, 1, 2, 3, 3, 4, 2, 4, 0}) {
    ASSERT_OK_AND_ASSIGN(const EligiblePtr live, bitmap.Of(*queue_, generations[number]));
    ASSERT_OK(bitmap.Keep(*queue_, generations[number], *live));
    EXPECT_EQ(bitmap.Of(*queue_, generations[number]).value()->identity, live->identity);
    ExpectRows(*live, generations[number], kSkipped);
    EXPECT_EQ(live->count, generations[number].CountIn(kSkipped, live->points));
  }
}

}  // namespace
}  // namespace clserve::knn
