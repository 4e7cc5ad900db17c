#include "client/load/latency.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace clserve::load {
namespace {

TEST(LatencyTest, PercentilesAreThoseOfTheSortedSamplesWithinOnePercent) {
  std::mt19937_64 random(1);
  std::vector<int64_t> samples;
  LatencyHistogram halves[2];
  for (int i = 0; i < 1000; ++i) {
    samples.push_back(std::llround(std::exp2(std::uniform_real_distribution(0.0, 45.0)(random))));
    halves[i % 2].Add(std::chrono::nanoseconds(samples.back()));
  }
  LatencyHistogram& all = halves[0];
  all.Merge(halves[1]);
  std::ranges::sort(samples);
  for (int rank = 1; rank <= 1000; ++rank) {
    const double exact = samples[rank - 1] / 1e6;
    EXPECT_GE(all.Percentile(rank / 10.0), exact) << rank;
    EXPECT_LE(all.Percentile(rank / 10.0), exact * 1.01) << rank;
  }
  EXPECT_EQ(all.Max(), samples.back() / 1e6);
  EXPECT_DOUBLE_EQ(all.Mean(), std::accumulate(samples.begin(), samples.end(), 0.0) / 1e9);
}

TEST(LatencyTest, NoSamplesGiveZeros) {
  const LatencyHistogram none;
  EXPECT_EQ(none.Percentile(99), 0);
  EXPECT_EQ(none.Mean(), 0);
}

}  // namespace
}  // namespace clserve::load
