#include "server/cluster/ranges.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

std::vector<GroupMember> Servers(int count) {
  std::vector<GroupMember> servers;
  servers.reserve(count);
  for (int i = 0; i < count; ++i) servers.push_back({absl::StrCat("10.0.0.", i, ":50051")});
  return servers;
}

RowShare FirstRanges(size_t count) {
  RowShare all{1, std::vector<int64_t>(count)};
  std::iota(all.ranges.begin(), all.ranges.end(), 0);
  return all;
}

TEST(RangesTest, AServerThatJoinsTakesAFairShareAndNothingElseMoves) {
  const RowShare all = FirstRanges(2000);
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

TEST(RangesTest, FewRangesAreSharedEvenlyAndAJoinMovesFewOfThemBetweenOldServers) {
  constexpr int kIndexes = 200;
  const RowShare all = FirstRanges(40);
  int moved = 0;
  for (int index = 0; index < kIndexes; ++index) {
    const std::vector<RowShare> before = DealRanges(all, absl::StrCat(index), Servers(4));
    const std::vector<RowShare> after = DealRanges(all, absl::StrCat(index), Servers(5));
    EXPECT_EQ(after[4].ranges.size(), 8);
    for (size_t i = 0; i < before.size(); ++i) {
      EXPECT_LE(before[i].ranges.size(), 11);
      for (const int64_t range : after[i].ranges) {
        moved += !std::ranges::binary_search(before[i].ranges, range);
      }
    }
  }
  EXPECT_LT(moved, kIndexes * 3);
}

TEST(RangesTest, OnlyTheRangesOfAServerThatIsDownMoveAndToWhereAFailedPartWent) {
  const RowShare all = FirstRanges(40);
  for (int down = 0; down < 5; ++down) {
    std::vector<GroupMember> servers = Servers(5);
    std::vector<RowShare> expected = DealRanges(all, "index", servers);
    servers[down].is_up = false;
    const std::vector<RowShare> after = DealRanges(all, "index", servers);

    servers.erase(servers.begin() + down);
    const std::vector<RowShare> moved = DealRanges(expected[down], "index", servers);
    expected[down].ranges.clear();
    for (int i = 0; i < 4; ++i) {
      std::ranges::copy(moved[i].ranges, std::back_inserter(expected[i + (i >= down)].ranges));
    }
    for (int i = 0; i < 5; ++i) {
      std::ranges::sort(expected[i].ranges);
      EXPECT_EQ(after[i].ranges, expected[i].ranges) << down << " " << i;
    }
  }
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
