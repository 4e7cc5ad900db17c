// The elementary functions against the C library's in long double.

#include "kernels/knn/metrics/elementary.h"

#include <numbers>

#include "kernels/knn/metrics/report.h"
#include "tests/support/tensors.h"

namespace clserve::knn {
namespace {

constexpr int kSamples = 20000;
constexpr long double kPi = std::numbers::pi_v<long double>;

// The error in units of the last place.
double Ulps(double computed, long double exact) {
  if (computed == exact) return 0;
  return static_cast<double>(std::abs(computed - exact) / std::ldexp(1.0L, std::ilogb(exact) - 52));
}

class ElementaryTest : public testing::Test {
 protected:
  double Uniform(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }
  // Below 1, and as likely near it as at any smaller scale.
  double Small() { return Uniform(0, 1) * std::exp2(-std::max(0.0, Uniform(-60, 60))); }

  Random random_{1};
};

TEST_F(ElementaryTest, LogarithmsAndExponentials) {
  for (int i = 0; i < kSamples; ++i) {
    const double x = Small();
    ASSERT_LE(Ulps(Log(x), std::log(x + 0.0L)), 3) << x;
    ASSERT_LE(Ulps(LogOfOnePlus(x), std::log1p(x + 0.0L)), 3) << x;
    const double y = x * LOG_OF_2;
    ASSERT_LE(Ulps(ExpMinusOne(y), std::expm1(y + 0.0L)), 2) << y;
    const double z = Uniform(-700, 700);
    ASSERT_LE(Ulps(Exp(z), std::exp(z + 0.0L)), 2) << z;
  }
}

// The bound for boxes in kernels/knn/metrics/p_norm.cl allows 8 units.
TEST_F(ElementaryTest, JoinsNormsOfAnySizeAndPower) {
  for (int i = 0; i < kSamples; ++i) {
    const double p = 1 / Small() * (i % 2) + Uniform(1, 4) * (1 - i % 2);
    const double larger = std::exp2(Uniform(-900, 900));
    const double smaller = larger * (i % 3 == 0 ? 1 - Small() : Small());
    if (p > 0x1p60) continue;
    const long double power = std::pow((smaller + 0.0L) / larger, p);
    const double joined = JoinNorms(smaller, larger, p);
    ASSERT_LE(Ulps(joined, larger * std::pow(1 + power, 1.0L / p)), 4)
        << smaller << " " << larger << " " << p;
    ASSERT_GE(joined, larger);
    ASSERT_EQ(JoinNorms(larger, smaller, p), joined);
    ASSERT_EQ(JoinNorms(0, larger, p), larger);
  }
  EXPECT_EQ(JoinNorms(0, 0, 3), 0);
  EXPECT_EQ(JoinNorms(INFINITY, INFINITY, 3), INFINITY);
  EXPECT_EQ(JoinNorms(1, INFINITY, 3), INFINITY);
}

TEST_F(ElementaryTest, SinesAndCosinesEvenBesideTheirZeros) {
  for (int i = 0; i < kSamples; ++i) {
    const double quarters = std::round(Uniform(-1, 1) * (i % 2 == 0 ? 4 : 1e7));
    const double offset = Small() * Uniform(-1, 1);
    const double radians = quarters * HALF_PI + offset;
    ASSERT_LE(Ulps(SinCos(radians, false).sine, std::sin(radians + 0.0L)), 3) << radians;
    ASSERT_LE(Ulps(SinCos(radians, false).cosine, std::cos(radians + 0.0L)), 3) << radians;
    const double degrees = 180 * quarters + 90 * offset;
    const long double sine =
        std::sin((degrees - 180 * quarters) * kPi / 180) * (std::fmod(quarters, 2) == 0 ? 1 : -1);
    ASSERT_LE(Ulps(SinCos(degrees, true).sine, sine), 3) << degrees;
  }
  EXPECT_EQ(SinCos(90, true).cosine, 0);
  EXPECT_EQ(SinCos(-90, true).sine, -1);
}

TEST_F(ElementaryTest, ArcsinesNearZeroAndOne) {
  for (int i = 0; i < kSamples; ++i) {
    const double x = i % 2 == 0 ? Small() : 1 - Small();
    ASSERT_LE(Ulps(Asin(x), std::asin(x + 0.0L)), 4) << x;
  }
  EXPECT_EQ(Reported(4.1, kReportDegrees), 180);
  EXPECT_EQ(Reported(4.0, kReportRadians), std::numbers::pi);
}

// Within each formula that follows from its steps, so the seams are what must be tried.
TEST_F(ElementaryTest, ArcsineNeverFalls) {
  for (double x : {1 / 16.0, 0.5, 1 - 2 / 256.0}) {
    x -= 1e-13;
    for (int i = 0; i < kSamples; ++i) {
      const double next = std::nextafter(x, 1);
      ASSERT_LE(Asin(x), Asin(next)) << x;
      x = next;
    }
  }
}

}  // namespace
}  // namespace clserve::knn
