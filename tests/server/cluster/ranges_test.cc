#include "server/cluster/ranges.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

std::vector<std::string> Servers(int count) {
  std::vector<std::string> servers;
  servers.reserve(count);
  for (int i = 0; i < count; ++i) servers.push_back(absl::StrCat("10.0.0.", i, ":50051"));
  return servers;
}

TEST(RangesTest, AServerThatJoinsTakesAFairShareAndNothingElseMoves) {
  RowShare all{1, std::vector<int64_t>(2000)};
  std::iota(all.ranges.begin(), all.ranges.end(), 0);
  const std::vector<RowShare> before = DealRanges(all, "index", Servers(4));
  const std::vector<RowShare> after = DealRanges(all, "index", Servers(5));
  size_t dealt = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    dealt += after[i].ranges.size();
    EXPECT_NEAR(after[i].ranges.size(), 400, 60);
    EXPECT_TRUE(i == before.size() || std::ranges::includes(before[i].ranges, after[i].ranges));
  }
  EXPECT_EQ(dealt, all.ranges.size());
}

TEST(RangesTest, SharesHaveEachRowOnceWhateverItsNumber) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Snapshot snapshot;
    int64_t next = random() % 1000;
    int64_t rows = 0;
    const int64_t longest_gap = trial % 3 == 0 ? 1 : trial % 3 == 1 ? 5 : 1'000'000'000;
    for (int segment = 0; segment < 3; ++segment) {
      std::vector<int64_t> numbers(1 + random() % 300);
      for (int64_t& number : numbers) number = next += 1 + random() % longest_gap;
      RowLabels labels{std::ssize(numbers), numbers[0]};
      if (longest_gap > 1)
        labels.numbers = Series{.rows = labels.rows, .values = Bytes::Own(numbers)};
      rows += labels.rows;
      snapshot.segments.push_back({.labels = std::make_shared<Labels>(std::move(labels))});
    }
    snapshot.info.points.shape = {rows, 8};
    const RowShare all = AllRanges(snapshot);
    ASSERT_TRUE(CheckRanges(all, snapshot.info).ok());
    ASSERT_LT(all.ranges.size(), 500);
    for (const LiveSegment& part : snapshot.segments) {
      std::vector<int> times(part.labels->rows);
      for (RowShare share : DealRanges(all, "index", Servers(1 + trial % 6))) {
        for (const auto& [from, to] : {std::pair(0.0, 0.3), {0.3, 0.7}, {0.7, 1.0}}) {
          share.from = from;
          share.to = to;
          for (const RowRun& run : share.RunsOf(*part.labels)) {
            for (int64_t row = run.first; row < run.end(); ++row) ++times.at(row);
          }
        }
      }
      ASSERT_THAT(times, testing::Each(1)) << "trial " << trial;
    }
  }
}

TEST(RangesTest, RefusesSharesThatNoServerDeals) {
  const IndexInfo index{.points = {DataType::kFloat32, {1000, 8}}};
  EXPECT_TRUE(CheckRanges({32, {0, 5}}, index).ok());
  for (const RowShare& share : std::vector<RowShare>{
           {0, {0}}, {16, {0}}, {48, {0}}, {32, {}}, {32, {-1}}, {32, {5, 5}}, {32, {INT64_MAX}}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(CheckRanges(share, index))) << share.Key();
  }
}

}  // namespace
}  // namespace clserve
