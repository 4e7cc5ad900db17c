#include "server/cluster/ranges.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "common/status_macros.h"

namespace clserve {
namespace {

// More ranges even out the servers' shares, but each costs a search some launches and a wait. The
// number is a prime so that an index of a round size is not at a point where the width changes.
constexpr int64_t kLeastRanges = 29;
// In an index that has more than that many ranges of this size, the width is fixed.
constexpr int64_t kMostRangeCoordinates = int64_t{1} << 29;
constexpr int64_t kMostRangeRows = int64_t{1} << 22;
// Where deletions have left few of the numbers in use, ranges widen to at most this many times the
// number that the rows would fill.
constexpr int64_t kMostSparseness = 8;
// No row has a number as high as this.
constexpr int64_t kNumberLimit = int64_t{1} << 61;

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
                                 std::span<const std::string> servers) {
  const uint64_t of_index = XXH3_64bits(index_name.data(), index_name.size());
  std::vector<uint64_t> seeds;
  seeds.reserve(servers.size());
  for (const std::string& server : servers) {
    seeds.push_back(XXH3_64bits_withSeed(server.data(), server.size(), of_index));
  }
  std::vector<RowShare> shares(servers.size(), {share.range_width});
  for (const int64_t range : share.ranges) {
    const auto score = [&](uint64_t seed) {
      return XXH3_64bits_withSeed(&range, sizeof(range), seed);
    };
    shares[std::ranges::max_element(seeds, {}, score) - seeds.begin()].ranges.push_back(range);
  }
  return shares;
}

}  // namespace clserve
