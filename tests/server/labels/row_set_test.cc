#include "server/labels/row_set.h"

#include <gtest/gtest.h>

#include <random>

namespace clserve {
namespace {

constexpr int64_t kSize = 3 * RowSet::kPageRows + 1234;

// Each page is empty, full or mixed, in turn from `kind` on.
std::vector<bool> Pattern(int kind, std::mt19937& random) {
  std::vector<bool> rows(kSize);
  for (int64_t row = 0; row < kSize; ++row) {
    const int64_t of_page = (kind + row / RowSet::kPageRows) % 3;
    rows[row] = of_page == 2 ? random() % 3 == 0 : of_page == 1;
  }
  return rows;
}

RowSet SetOf(const std::vector<bool>& rows) {
  return RowSet::Where(kSize, 0, [&](int64_t row) { return rows[row]; });
}

void ExpectRows(const RowSet& set, const std::function<bool(int64_t)>& has, int64_t first = 0,
                int64_t count = kSize) {
  std::vector<int64_t> expected;
  std::vector<uint64_t> words((count + 63) / 64);
  for (int64_t i = 0; i < count; ++i) {
    if (!has(first + i)) continue;
    expected.push_back(first + i);
    words[i / 64] |= uint64_t{1} << (i % 64);
  }
  std::vector<int64_t> visited;
  set.ForEach(first, count, [&](int64_t row) { visited.push_back(row); });
  EXPECT_TRUE(visited == expected);
  EXPECT_TRUE(set.Words(first, count) == words);
  EXPECT_EQ(set.CountIn(first, count), std::ssize(expected));
}

TEST(RowSetTest, CombinesAsPlainBitsDo) {
  std::mt19937 random(1);
  const std::vector<bool> a = Pattern(0, random);
  for (int kind = 0; kind < 3; ++kind) {
    const std::vector<bool> b = Pattern(kind, random);
    const RowSet of_a = SetOf(a);
    const RowSet of_b = SetOf(b);
    ExpectRows(of_a.And(of_b), [&](int64_t row) { return a[row] && b[row]; });
    ExpectRows(of_a.Or(of_b), [&](int64_t row) { return a[row] || b[row]; });
    ExpectRows(of_a.Without(of_b), [&](int64_t row) { return a[row] && !b[row]; });
    ExpectRows(of_b.Complement(), [&](int64_t row) { return !b[row]; });
    const std::vector<std::pair<int64_t, int64_t>> runs = {
        {3, 3}, {70, 140'000}, {kSize - 9, kSize}};
    ExpectRows(of_b.WithoutRuns(runs), [&](int64_t row) {
      return b[row] && (row < 70 || (row >= 140'000 && row < kSize - 9));
    });
    for (const int64_t first : {int64_t{1}, RowSet::kPageRows - 5, 2 * RowSet::kPageRows + 64}) {
      ExpectRows(
          of_b, [&](int64_t row) { return b[row]; }, first, RowSet::kPageRows + 77);
    }
  }
}

TEST(RowSetTest, KnowsTheRowsOfItsLastSmallRemovals) {
  const auto without = [](const RowSet& set, int64_t first, int64_t end) {
    return set.WithoutRuns(std::vector{std::pair(first, end)});
  };
  const RowSet all = RowSet::All(kSize);
  const RowSet once = without(all, 8, 10);
  RowSet later = without(once, 7, 11);
  EXPECT_EQ(later.RemovedSince(all), (std::vector<int64_t>{8, 9, 7, 10}));
  EXPECT_EQ(later.RemovedSince(once), (std::vector<int64_t>{7, 10}));
  EXPECT_EQ(once.RemovedSince(later), std::nullopt);
  EXPECT_EQ(without(later, 7, 9).identity(), later.identity());
  EXPECT_EQ(without(once, 0, 5000).RemovedSince(once), std::nullopt);
  for (int64_t row = 100; row < 200; ++row) later = without(later, row, row + 1);
  EXPECT_EQ(later.RemovedSince(once), std::nullopt);
}

TEST(RowSetTest, TakingOutOneRowCopiesOnePageAndChangesTheIdentity) {
  const RowSet all = RowSet::All(100 * RowSet::kPageRows);
  RowSet::Builder one(all.size());
  EXPECT_TRUE(one.Add(70000));
  EXPECT_FALSE(one.Add(70000));
  const RowSet removed = std::move(one).Build();
  const RowSet rest = all.Without(removed);
  EXPECT_EQ(rest.count(), all.size() - 1);
  EXPECT_FALSE(rest.Contains(70000));
  EXPECT_EQ(rest.bytes(), sizeof(RowSet::Page));
  EXPECT_NE(rest.identity(), all.identity());
  EXPECT_EQ(rest.Without(removed).identity(), rest.identity());
}

}  // namespace
}  // namespace clserve
