#include "server/cluster/ranges.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "common/status_macros.h"

namespace clserve {
namespace {

// More ranges divide more evenly, but each costs a search some launches and a wait. The number is a
// prime so that an index of a round size is not at a point where the width changes.
constexpr int64_t kLeastRanges = 17;
// A range has at most this many coordinates and rows, so beyond some size of index the width stops
// growing.
constexpr int64_t kMostRangeCoordinates = int64_t{1} << 30;
constexpr int64_t kMostRangeRows = int64_t{1} << 23;
// Where deletions have left few of the numbers in use, ranges are widened until there are at most
// this many times as many as the live rows would fill.
constexpr int64_t kMostSparseness = 8;
// No row has a number as high as this.
constexpr int64_t kNumberLimit = int64_t{1} << 61;
// A server may take this much more than an even share. The less it may, the more ranges go to their
// second choice, and those may move when any server joins or leaves.
constexpr size_t kSlackPercent = 10;

// A server that ranges are dealt to. `seed` makes its hashes differ from the other servers'.
struct Taker {
  uint64_t seed;
  RowShare* share;
  size_t taken = 0;
};

// Adds each range to the share of the taker whose hash with it is highest, unless that is full.
void DealEvenly(const std::vector<int64_t>& ranges, std::vector<Taker> takers) {
  const size_t most = std::max((ranges.size() + takers.size() - 1) / takers.size(),
                               ranges.size() * (100 + kSlackPercent) / (100 * takers.size()));
  for (const int64_t range : ranges) {
    const auto best = std::ranges::max_element(takers, {}, [&](const Taker& taker) {
      return XXH3_64bits_withSeed(&range, sizeof(range), taker.seed);
    });
    best->share->ranges.push_back(range);
    if (++best->taken == most) takers.erase(best);
  }
}

}  // namespace

int64_t LeastRangeWidth(const IndexInfo& index) {
  const Shape& shape = index.points.shape;
  const int64_t rows =
      std::min({shape[0] / kLeastRanges, kMostRangeCoordinates / shape[1], kMostRangeRows});
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(rows, 1)));
}

RowShare AllRanges(const Snapshot& snapshot) {
  RowShare all{LeastRangeWidth(snapshot.info)};
  if (snapshot.segments.empty()) return all;
  const Labels& newest = *snapshot.segments.back().labels;
  const int64_t first = snapshot.segments.front().labels->NumberAt(0);
  const int64_t last = newest.NumberAt(newest.rows - 1);
  const int64_t most = kMostSparseness * (snapshot.info.points.shape[0] / all.range_width + 1);
  while ((last - first) / all.range_width > most) all.range_width *= 2;
  for (int64_t range = first / all.range_width; range <= last / all.range_width; ++range) {
    all.ranges.push_back(range);
  }
  return all;
}

absl::Status CheckRanges(const RowShare& share, const IndexInfo& index) {
  const int64_t width = share.range_width;
  if (width < LeastRangeWidth(index) || width > kNumberLimit ||
      !std::has_single_bit(static_cast<uint64_t>(width))) {
    return Invalid("range_width is ", width, "; it must be a power of two from ",
                   LeastRangeWidth(index), " up");
  }
  const std::vector<int64_t>& ranges = share.ranges;
  if (ranges.empty() || ranges.front() < 0 || ranges.back() > kNumberLimit / width ||
      std::ranges::adjacent_find(ranges, std::greater_equal()) != ranges.end()) {
    return Invalid("ranges must rise, and lie among the numbers that rows may have");
  }
  return absl::OkStatus();
}

std::vector<RowShare> DealRanges(const RowShare& share, const std::string& index_name,
                                 std::span<const GroupMember> members) {
  const uint64_t of_index = XXH3_64bits(index_name.data(), index_name.size());
  std::vector<RowShare> shares(members.size(), {share.range_width});
  std::vector<Taker> all;
  std::vector<Taker> up;
  for (size_t i = 0; i < members.size(); ++i) {
    const std::string& address = members[i].address;
    all.push_back({XXH3_64bits_withSeed(address.data(), address.size(), of_index), &shares[i]});
    if (members[i].is_up) up.push_back(all.back());
  }
  DealEvenly(share.ranges, all);
  if (up.size() == all.size()) return shares;
  for (size_t i = 0; i < members.size(); ++i) {
    if (!members[i].is_up) DealEvenly(std::exchange(shares[i].ranges, {}), up);
  }
  for (RowShare& own : shares) std::ranges::sort(own.ranges);
  return shares;
}

}  // namespace clserve
