#include "server/memory_plan.h"

#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

TEST(MemoryPlanTest, AGpuThatOthersUseGetsAShareOfWhatIsFree) {
  const FoundDevice gpu{
      .kind = {"nvidia", "gpu"}, .memory_bytes = 80 * kGiB, .free_bytes = 10 * kGiB};
  EXPECT_EQ(MemoryPlan::Make({}, {&gpu, 1}, 64 * kGiB).value().device_bytes[0], 9 * kGiB);
  EXPECT_TRUE(
      FailsWith(MemoryPlan::Make({.device = {.budget_bytes = 20 * kGiB}}, {&gpu, 1}, 64 * kGiB),
                absl::StatusCode::kInvalidArgument, "--device-memory"));
}

TEST(MemoryPlanTest, AnIntegratedGpuTakesItsBudgetFromTheHosts) {
  const FoundDevice gpu{
      .kind = {"intel", "gpu"}, .memory_bytes = 15 * kGiB, .shares_host_memory = true};
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan,
                       MemoryPlan::Make({.host_memory = 8 * kGiB}, {&gpu, 1}, 16 * kGiB));
  EXPECT_GT(plan.device_bytes[0], 2 * kGiB);
  EXPECT_LE(plan.device_bytes[0] + plan.host_value_bytes + plan.known_message_bytes, 8 * kGiB);
}

}  // namespace
}  // namespace clserve
