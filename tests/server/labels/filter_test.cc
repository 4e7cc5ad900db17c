#include <cmath>
#include <random>

#include "absl/strings/str_join.h"
#include "server/labels/row_filter.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

class FilterTest : public testing::Test {
 protected:
  // Rows whose attribute "v" has these values.
  void Give(SeriesType type, const std::vector<Cell>& cells) {
    SeriesBuilder builder(type);
    for (const Cell& cell : cells) builder.Add(cell);
    labels_.emplace(
        RowLabels{.rows = builder.rows(), .attributes = {{"v", std::move(builder).Build()}}});
    info_ = {.points = {DataType::kFloat32, {labels_->rows, 1}}, .attribute_types = {{"v", type}}};
  }

  std::vector<int64_t> Matching(FilterTerms terms) {
    std::vector<int64_t> rows;
    const absl::StatusOr<RowFilter> filter = RowFilter::Make(std::move(terms), info_);
    EXPECT_OK(filter);
    if (!filter.ok()) return {-1};
    filter->RowsOf(*labels_, budget_, absl::OkStatus).value().ForEach([&](int64_t row) {
      rows.push_back(row);
    });
    return rows;
  }
  std::vector<int64_t> Where(std::string json) { return Matching({std::move(json)}); }
  std::vector<int64_t> V(const std::string& test) { return Where(R"({"v": )" + test + "}"); }

  testing::AssertionResult Refuses(std::string json, const std::string& reason) {
    return FailsWith(RowFilter::Make({std::move(json)}, info_), absl::StatusCode::kInvalidArgument,
                     reason);
  }

  Budget budget_{"the host", kGiB};
  std::optional<Labels> labels_;
  IndexInfo info_;
};

TEST_F(FilterTest, ComparisonsNeedAValueAndNegationsAreComplements) {
  Give(SeriesType::kInt64, {0L, {}, 3L});
  EXPECT_THAT(V(R"({"$lt": 1})"), ElementsAre(0));
  EXPECT_THAT(V(R"({"$ne": 0})"), ElementsAre(1, 2));
  EXPECT_THAT(V(R"({"$not": {"$lt": 1}})"), ElementsAre(1, 2));
  EXPECT_THAT(V(R"({"$nin": [0, 3]})"), ElementsAre(1));
  EXPECT_THAT(V(R"({"$in": [null, 3]})"), ElementsAre(1, 2));
  EXPECT_THAT(V(R"({"$in": []})"), IsEmpty());
  EXPECT_THAT(V("null"), ElementsAre(1));
  EXPECT_THAT(V(R"({"$exists": true})"), ElementsAre(0, 2));
  EXPECT_THAT(V(R"({"$gte": 0, "$lt": 3})"), ElementsAre(0));
  EXPECT_THAT(Where(R"({"$nor": [{"v": 0}, {"v": 3}]})"), ElementsAre(1));
  EXPECT_THAT(Where(R"({"$or": [{"v": 0}, {"other": 1}]})"), ElementsAre(0));
  EXPECT_THAT(Where(R"({"other": {"$ne": "x"}, "third": null})"), ElementsAre(0, 1, 2));
  EXPECT_THAT(Where("{}"), ElementsAre(0, 1, 2));
}

TEST_F(FilterTest, AListMatchesIfAnyMemberDoes) {
  Give(SeriesType::kStringList, {Strings{"a", "b"}, Strings{"b"}, {}, Strings{}});
  EXPECT_THAT(V(R"({"$ne": "a"})"), ElementsAre(1, 2, 3));
  EXPECT_THAT(V(R"("b")"), ElementsAre(0, 1));
  EXPECT_THAT(V(R"({"$lt": "b"})"), ElementsAre(0));
  EXPECT_THAT(V(R"(["b"])"), ElementsAre(1));
  EXPECT_THAT(V("[]"), ElementsAre(3));
  EXPECT_THAT(V(R"({"$exists": false})"), ElementsAre(2));
}

TEST_F(FilterTest, NumbersCompareByExactValue) {
  Give(SeriesType::kInt64, {-3L, -2L, 2L, 3L, INT64_MAX, (1L << 53) + 1});
  EXPECT_THAT(V(R"({"$gte": 2.5, "$lt": 4})"), ElementsAre(3));
  EXPECT_THAT(V(R"({"$lte": -2.5})"), ElementsAre(0));
  EXPECT_THAT(V("2.0"), ElementsAre(2));
  EXPECT_THAT(V("9007199254740992.0"), IsEmpty());
  EXPECT_THAT(V(R"({"$gte": 9223372036854775807})"), ElementsAre(4));
  EXPECT_THAT(V(R"({"$gte": 9223372036854775808})"), IsEmpty());
  EXPECT_THAT(V(R"({"$lt": 1e300, "$gt": {"$numberDouble": "-Infinity"}})"), testing::SizeIs(6));

  Give(SeriesType::kFloat64, {0x1p53, -0.0, std::nan(""), HUGE_VAL, 0.1});
  EXPECT_THAT(V("9007199254740993"), IsEmpty());
  EXPECT_THAT(V(R"({"$lt": 9007199254740993})"), ElementsAre(0, 1, 4));
  EXPECT_THAT(V(R"({"$gte": 9007199254740993})"), ElementsAre(3));
  EXPECT_THAT(V(R"({"$in": [0.1, 0]})"), ElementsAre(1, 4));
  EXPECT_THAT(V(R"({"$gt": 0})"), ElementsAre(0, 3, 4));
  EXPECT_THAT(V(R"({"$numberDouble": "NaN"})"), ElementsAre(2));
  EXPECT_THAT(V(R"({"$gt": {"$numberDouble": "Infinity"}})"), IsEmpty());
}

TEST_F(FilterTest, BooleansAndStrings) {
  Give(SeriesType::kBool, {true, false, {}});
  EXPECT_THAT(V("false"), ElementsAre(1));
  EXPECT_THAT(V(R"({"$gt": false})"), ElementsAre(0));
  EXPECT_TRUE(Refuses(R"({"v": 1})", "is of type bool"));
  Give(SeriesType::kString, {std::string(""), {}, std::string("é"), std::string("z")});
  EXPECT_THAT(V(R"("")"), ElementsAre(0));
  EXPECT_THAT(V(R"({"$gt": "z"})"), ElementsAre(2));
}

TEST_F(FilterTest, RefusesWhatItCannotTakeExactly) {
  Give(SeriesType::kInt64, {1L});
  EXPECT_TRUE(Refuses(R"({"v": "1"})", R"(is of type int64, and cannot be compared with "1")"));
  EXPECT_TRUE(Refuses(R"({"v": true})", "is of type int64"));
  EXPECT_TRUE(Refuses(R"({"v": [1, 2]})", "use $in"));
  EXPECT_TRUE(Refuses(R"({"v": {"$lt": null}})", "no number, bool or string"));
  EXPECT_TRUE(Refuses(R"({"v": {"$regex": "a"}})", "$regex"));
  EXPECT_TRUE(Refuses(R"({"v": {}})", "no operator"));
  EXPECT_TRUE(Refuses(R"({"v": 1, "v": 2})", "twice"));
  EXPECT_TRUE(Refuses(R"({"v": 123456789012345678901})", "64 bits"));
  EXPECT_TRUE(Refuses(R"({"$or": []})", "a list of conditions"));
  EXPECT_TRUE(Refuses("v = 1", "is not JSON"));
  EXPECT_TRUE(Refuses("[]", "for a condition"));
  EXPECT_TRUE(Refuses(std::string(100000, '['), "nested"));
  EXPECT_TRUE(Refuses(std::string(kMaxWhereBytes + 1, ' '), "allow_ids"));
  const Strings many(kMaxWhereTests / 2 + 1, R"({"v": {"$gt": 0, "$lt": 2}})");
  EXPECT_TRUE(Refuses(R"({"$or": [)" + absl::StrJoin(many, ",") + "]}", "tests"));
  EXPECT_TRUE(FailsWith(RowFilter::Make({.allow_ids = Series::Of<std::string>({"1"})}, info_),
                        absl::StatusCode::kInvalidArgument, "ids are integers"));
}

// Long series get a table if there is room, and are read through if there is none.
TEST_F(FilterTest, TablesChangeNoAnswer) {
  std::mt19937 random(3);
  constexpr int64_t kRows = 3000;
  Strings ids;
  SeriesBuilder tags(SeriesType::kStringList);
  std::vector<int64_t> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    ids.push_back(absl::StrCat("id", random() % 1000));
    const Strings list = {absl::StrCat(random() % 9), absl::StrCat(random() % 9)};
    tags.Add(list);
    const bool is_allowed = ids.back().size() < 5;
    if (is_allowed && (list[0] == "3" || list[1] == "3")) expected.push_back(row);
  }
  Strings allowed = {"absent"};
  for (int i = 0; i < 200; ++i) allowed.push_back(absl::StrCat("id", i % 100));
  const RowLabels rows{
      .rows = kRows, .ids = Series::Of(ids), .attributes = {{"v", std::move(tags).Build()}}};
  info_ = {.points = {DataType::kFloat32, {kRows, 1}}, .has_ids = true, .has_string_ids = true};
  info_.attribute_types = {{"v", SeriesType::kStringList}};

  for (const size_t taken : {size_t{0}, kGiB}) {
    labels_.emplace(rows);
    const Budget::Lease others = budget_.Reserve(taken).value();
    EXPECT_EQ(Matching({R"({"v": "3"})", Series::Of(allowed)}), expected);
    EXPECT_EQ(labels_->HostBytes() > 0, taken == 0);
    const int64_t last = ids.rend() - std::find(ids.rbegin(), ids.rend(), ids[0]) - 1;
    EXPECT_THAT(labels_->LastRowOfEachId(Series::Of<std::string>({"absent", ids[0]}),
                                         RowSet::All(kRows), budget_),
                ElementsAre(-1, last));
  }
}

TEST_F(FilterTest, IdsGetATableWhenFiltersHaveTakenTheirShareOfTheBudget) {
  std::vector<int64_t> falling;
  for (int64_t id = 1000; id > 0; --id) falling.push_back(id);
  const Labels labels({.rows = 1000, .ids = Series::Of(falling)});
  const Budget::Lease others = budget_.Reserve(budget_.limit() / 2).value();
  labels.PrepareForIds(budget_);
  EXPECT_GT(labels.HostBytes(), 0);
}

TEST_F(FilterTest, WithoutIdsARowsNumberIsItsId) {
  info_ = {.points = {DataType::kFloat32, {3, 1}}};
  const Series wanted = Series::Of<int64_t>({INT64_MIN, 9, 10, 12, 13, 20, INT64_MAX});
  labels_.emplace(RowLabels{.rows = 3, .first_number = 10});
  EXPECT_THAT(Matching({.allow_ids = wanted}), ElementsAre(0, 2));
  labels_.emplace(RowLabels{.rows = 3, .numbers = Series::Of<int64_t>({10, 11, 20})});
  EXPECT_THAT(Matching({.deny_ids = wanted}), ElementsAre(1));
  EXPECT_THAT(Matching({.allow_ids = Series()}), IsEmpty());
}

}  // namespace
}  // namespace clserve
