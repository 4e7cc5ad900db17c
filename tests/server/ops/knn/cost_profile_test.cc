// The predictions follow what a device was measured to do.

#include "server/opencl/measure_rates.h"
#include "server/ops/knn/brute_force/plan.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"

namespace clserve::knn {
namespace {

DeviceFacts GpuWithTensorCores() {
  return {.shape = LaunchShape::kGpu,
          .tensor_cores = TensorCores::kNative,
          .is_cpu = false,
          .compute_units = 132,
          .local_bytes = 48 * kKiB,
          .budget_bytes = 16 * kGiB,
          .max_buffer_bytes = 4 * kGiB};
}

TEST(CostProfileTest, EveryRateIsMeasured) {
  const TestDevices machine(kGiB);
  ASSERT_OK_AND_ASSIGN(const DeviceRates rates, MeasureRates(*machine.Borrow()));
  EXPECT_GT(rates.float32_fmas, 0);
  EXPECT_GT(rates.float64_fmas, 0);
  EXPECT_GT(rates.copied_bytes, 0);
}

TEST(CostProfileTest, ACardWithSlowFloat64ScreensWhereAFastOneScans) {
  DeviceFacts facts = GpuWithTensorCores();
  const Problem problem{{DataType::kFloat64, 64}, /*n=*/1000, /*m=*/1000, /*k=*/1};
  const std::array screens = {ScreenOption{ScreenFormat::Fine(facts, problem.space)}};
  facts.rates = {.float32_fmas = 30e12, .float64_fmas = 15e12};
  EXPECT_FALSE(PlanSearch(facts, problem, screens).format);
  facts.rates.float64_fmas = facts.rates.float32_fmas / 64;
  EXPECT_TRUE(PlanSearch(facts, problem, screens).format);
}

TEST(CostProfileTest, HopperSweepsOnceForManyQueriesAmongFewPoints) {
  DeviceFacts facts = GpuWithTensorCores();
  facts.has_warpgroups = true;
  const auto sweeps_once = [&](const Problem& problem) {
    const std::array screens = {ScreenOption{ScreenFormat::Fine(facts, problem.space), 1, true}};
    return PlanSearch(facts, problem, screens).rounds.front().is_single;
  };
  EXPECT_TRUE(sweeps_once({{DataType::kFloat32, 128}, /*n=*/4096, /*m=*/1'000'000, /*k=*/1}));
  EXPECT_TRUE(sweeps_once({{DataType::kFloat32, 32}, /*n=*/256, /*m=*/1'000'000, /*k=*/1}));
  EXPECT_TRUE(sweeps_once({{DataType::kFloat32, 101}, /*n=*/503, /*m=*/2475, /*k=*/7}));
  EXPECT_FALSE(sweeps_once({{DataType::kFloat32, 128}, /*n=*/8000, /*m=*/100, /*k=*/1}));
}

}  // namespace
}  // namespace clserve::knn
