#include "server/ops/knn/brute_force/round_costs.h"

#include <bit>
#include <cmath>

#include "common/arithmetic.h"
#include "common/bytes.h"
#include "kernels/knn/brute_force/sift.h"
#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

// Up to this size, a CPU finds listed points in a cache.
constexpr size_t kCpuCachedBytes = 2 * kMiB;
// For no more neighbours than this, a GPU's selection has a choice of sizes of work-group.
constexpr int64_t kMostKeptInShortList = 128;
constexpr size_t kSmallGroupSize = 32;
constexpr size_t kUsualGroupSize = 256;
// A large work-group takes this share of the time that a usual one does.
constexpr double kTimeInLargeGroup = 0.6;

// The depth of a binary tree with `count` leaves.
double Levels(int64_t count) { return static_cast<double>(std::bit_width<uint64_t>(count - 1)); }

}  // namespace

double MeasuredIn(const Round& round, double inflation) {
  if (!round.passes_threshold()) return round.candidates;
  const double listed = (round.candidates + round.carried) * inflation;
  return round.picked > 0 ? std::min(listed, static_cast<double>(round.picked)) : listed;
}

bool SelectsInTeams(const DeviceFacts& facts, const Round& round, int64_t queries) {
  // Inserting into a longer list takes one work-item too long.
  constexpr int64_t kMaxShortK = 20;
  // A team is slow at a long list, so there must be plenty of other queries to work on meanwhile.
  constexpr int64_t kQueriesForEachUnit = 256;
  return HasGpuShape(facts) && round.capacity > 0 && round.parts == 1 && round.keep <= kMaxShortK &&
         queries >= kQueriesForEachUnit * facts.compute_units;
}

// Tuned on an H100: small groups waste less on short lists, if they can fill the device.
size_t SelectGroupSize(const DeviceFacts& facts, const Round& round, int64_t groups, int64_t kept) {
  if (kept > kMostKeptInShortList || (round.rank == 0 && round.end > 512)) return kUsualGroupSize;
  if (groups > 12L * facts.compute_units) return kSmallGroupSize;
  // A compute unit holds only four of the usual groups at once.
  return groups > 4L * facts.compute_units ? kUsualGroupSize / 2 : kUsualGroupSize;
}

size_t GroupSizeForRemaining(const Space& space, const Round& round) {
  // Of the rows in a list of the mean length.
  constexpr double kBytesForEachItem = 128;
  if (!round.measures_remaining()) return 0;
  const double items = round.measured * static_cast<double>(space.row_bytes()) / kBytesForEachItem;
  return std::bit_ceil(static_cast<size_t>(std::min<double>(items, kUsualGroupSize)));
}

bool SelectsInLargeGroups(const DeviceFacts& facts, const Space& space, const Round& round,
                          int64_t queries) {
  // Every GPU with tensor cores allows groups of that size, and in float32 their local memory fits.
  return facts.tensor_cores != TensorCores::kNone && space.type == DataType::kFloat32 &&
         round.rank != 0 && round.keep <= kMostKeptInShortList && round.parts == 1 &&
         queries <= facts.compute_units;
}

double RoundCosts::CandidateSeconds(double byte_seconds) const {
  return costs_.candidate + byte_seconds * static_cast<double>(problem_.space.row_bytes());
}

double RoundCosts::PairSeconds(const ScreenFormat& format) const {
  // A GPU has to unpack int16, and to load again the queries that are too long to hold.
  const bool unpacks = !facts_.is_cpu && format.code == DataType::kInt16;
  const bool reloads = format.fragments && format.steps > kMaxHeldSteps;
  const double steps = static_cast<double>(format.steps) * (unpacks ? 4 : reloads ? 1.2 : 1);
  return costs_.pair + steps * costs_.pair_step;
}

double RoundCosts::ScreenSeconds(const ScreenFormat& format, const Round& round,
                                 int64_t queries) const {
  if (round.is_single) return SingleSweepSeconds(format, round, queries);
  const int64_t positions = round.end - round.begin;
  const std::optional<Warpgroups> warpgroups =
      round.scouts ? WarpgroupsOf(facts_, format, queries)
                   : WarpgroupsFor(facts_, format, queries, positions);
  const double computing =
      warpgroups ? WarpgroupSeconds(format, *warpgroups, round, queries)
                 : static_cast<double>(positions * RoundUp(queries, format.query_group)) *
                       PairSeconds(format);
  const double reading = static_cast<double>(positions * format.row_bytes) * costs_.byte;
  return costs_.launch + std::max(computing, reading);
}

double RoundCosts::SiftSeconds(const Round& round, int64_t queries) const {
  // A work-group loads a point in the time that it takes over this many queries.
  constexpr int64_t kLoading = 10;
  const int64_t busy = RoundUp<int64_t>(queries, kQueriesOfSiftingItem) +
                       kLoading * CeilDiv<int64_t>(queries, kSiftedQueries);
  const double pair = costs_.rough_pair + static_cast<double>(problem_.space.d) * costs_.rough_term;
  return costs_.launch + static_cast<double>(busy * (round.end - round.begin)) * pair;
}

double RoundCosts::WarpgroupSeconds(const ScreenFormat& format, const Warpgroups& warpgroups,
                                    const Round& round, int64_t queries) const {
  // One pair is compared while others are multiplied. A scout often finds a new best.
  const double pair = std::max(costs_.warpgroup_pair * (round.scouts ? 2 : 1),
                               static_cast<double>(format.steps) * costs_.warpgroup_pair_step);
  const int64_t columns = CeilDiv(queries, warpgroups.queries());
  const int64_t positions = round.end - round.begin;
  // How many positions the compute units would sweep for one work-group's queries in that time.
  int64_t swept = columns * positions + RoundUp(columns, facts_.compute_units) * kPositionsToStart;
  if (round.scouts) {
    const int64_t slices = round.capacity / kScoutedInSlice;
    swept =
        RoundUp(columns * slices, facts_.compute_units) * (positions / slices + kPositionsToStart);
  }
  return static_cast<double>(swept * warpgroups.queries()) * pair;
}

double RoundCosts::SingleSweepSeconds(const ScreenFormat& format, const Round& round,
                                      int64_t queries) const {
  // The more neighbours there are, the more rows each lane keeps in order.
  const double comparing = costs_.warpgroup_pair * (1.6 + static_cast<double>(round.keep) / 8);
  const double multiplying = static_cast<double>(format.steps) * costs_.warpgroup_pair_step;
  // Encoding a query and listing its candidates take as long as sweeping this many positions.
  const int64_t ends = 100 * format.steps + 200 * round.keep;
  // Fewer queries take as long as two warpgroups on every compute unit.
  const int64_t busy = std::max(queries, 2 * kScreenBlock * facts_.compute_units);
  return costs_.launch + static_cast<double>(busy * (round.end + ends)) * (comparing + multiplying);
}

double RoundCosts::ShorteningSeconds(const ScreenFormat& format, int64_t queries) const {
  // Fewer queries take as long as one work-group on every compute unit.
  const int64_t filling = facts_.compute_units * (HasGpuShape(facts_) ? 64 : 4);
  return costs_.launch + static_cast<double>(std::max(queries, filling)) *
                             ShorteningSecondsPerRow(facts_, problem_.space, format.width);
}

// The time to pick the best `kept` of `count`. As the best improve, ever fewer candidates need
// sorting in.
double RoundCosts::SortSeconds(double count, int64_t kept) const {
  return std::min(count, 3.0 * static_cast<double>(kept)) * Levels(kept + 1) * costs_.sorted;
}

// A launch with few work-groups is as slow as if it had enough to keep the device busy. A GPU needs
// more than one for each compute unit, since a lone work-group mostly waits for memory.
double RoundCosts::LaunchSeconds(int64_t groups, double group_seconds) const {
  const double enough = facts_.compute_units * (facts_.is_cpu ? 1 : 1.5);
  const double busy = std::max(static_cast<double>(groups), enough);
  return costs_.launch + busy * (costs_.part + group_seconds);
}

double RoundCosts::BatchSeconds(const Round& round) const {
  const auto size = static_cast<double>(BatchSize(problem_.space));
  const auto keep = static_cast<double>(round.keep);
  // Adding up the chains costs as much as 24 coordinates, and a query as much as a point.
  const int64_t d = problem_.space.d + (problem_.space.d > MAX_ONE_CHAIN ? 24 : 0);
  const double point = costs_.batch_point + static_cast<double>(d) * costs_.batch_coordinate;
  // A point is sorted in if it is among the best so far of any query.
  const double sorted = size * keep * std::log1p(round.candidates / (size * keep));
  return (round.candidates + size) * point + (sorted + size) * keep * costs_.batch_place;
}

double RoundCosts::BatchesSeconds(const Round& round, int64_t queries) const {
  return LaunchSeconds(CeilDiv(queries, BatchSize(problem_.space)), BatchSeconds(round));
}

double RoundCosts::ListSeconds(const Round& round, int64_t queries, double inflation) const {
  if (!round.passes_threshold() || round.is_single) return 0;
  // On tensor cores, the points of one note are listed for the price of one.
  const double in_note = facts_.tensor_cores == TensorCores::kNone ? 1 : 16;
  const double notes = std::min(round.candidates * inflation,
                                static_cast<double>(round.end - round.begin) / in_note);
  const double listing = static_cast<double>(queries) * notes * costs_.listed;
  if (!round.picks) return listing;
  const double entries = (round.candidates + round.carried) * inflation;
  return listing + LaunchSeconds(queries, entries * costs_.picking);
}

double RoundCosts::FetchSeconds(const Round& round, int64_t queries, double inflation) const {
  // A scan streams the points instead.
  if (problem_.fetched_rows == 0 || round.rank == 0) return 0;
  const HostCosts host = HostCostsOf(facts_);
  const auto lists = static_cast<double>(round.capacity > 0 ? queries : 1);
  return host.fetch +
         lists * MeasuredIn(round, inflation) * host.fetched_row.Of(problem_.fetched_row_bytes);
}

double RoundCosts::SelectSeconds(const Round& round, int64_t queries, double inflation) const {
  return ListSeconds(round, queries, inflation) + FetchSeconds(round, queries, inflation) +
         MeasureSeconds(round, queries, inflation);
}

double RoundCosts::MeasureSeconds(const Round& round, int64_t queries, double inflation) const {
  if (round.batched) return BatchesSeconds(round, queries);
  const auto parts = static_cast<double>(round.parts);
  const double each = MeasuredIn(round, inflation) / parts;
  // Without lists all queries read the same rows, so a cache serves most of them. That saves no
  // time if there are so few work-groups that all wait for the same read.
  const bool listed = round.capacity > 0;
  const bool shares_reads = !listed && queries * round.parts >= facts_.compute_units;
  const bool cached =
      listed && facts_.is_cpu && problem_.n * problem_.space.row_bytes() <= kCpuCachedBytes;
  const double uncached = costs_.uncached_byte / static_cast<double>(shares_reads ? queries : 1);
  const double byte = std::max(costs_.cached_byte, cached ? 0 : uncached);
  const double measuring = each * (CandidateSeconds(byte) + (listed ? costs_.looking_up : 0));
  const double part = measuring + SortSeconds(each, round.keep);
  if (SelectsInTeams(facts_, round, queries)) {
    const int64_t teams = TeamsInGroup(problem_.space);
    return LaunchSeconds(CeilDiv(queries, teams), static_cast<double>(teams) * part);
  }
  const bool is_large = SelectsInLargeGroups(facts_, problem_.space, round, queries);
  const double seconds =
      LaunchSeconds(queries * round.parts, is_large ? kTimeInLargeGroup * part : part);
  if (round.parts == 1) return seconds;
  const auto entries = static_cast<double>(round.run_places());
  if (!round.merges) {
    const double useful = std::min(entries, each * parts);
    return seconds + LaunchSeconds(queries, SortSeconds(useful, round.keep));
  }
  const double level = static_cast<double>(queries) * entries * 2 * costs_.sorted;
  return seconds + Levels(round.parts) * (costs_.launch + level);
}

}  // namespace clserve::knn
