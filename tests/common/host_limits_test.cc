#include "common/host_limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "common/bytes.h"

namespace clserve {
namespace {

class HostLimitsTest : public testing::Test {
 protected:
  ~HostLimitsTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }

  const std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("clserve-limits-" + std::to_string(getpid()));
};

TEST_F(HostLimitsTest, Version2TakesTheLeastOfAGroupAndItsAncestors) {
  Write("proc/self/cgroup", "0::/a/b");
  Write("sys/fs/cgroup/a/memory.max", "104857600");
  Write("sys/fs/cgroup/a/b/memory.max", "max");
  Write("sys/fs/cgroup/a/cpu.max", "max 100000");
  Write("sys/fs/cgroup/a/b/cpu.max", "50000 100000");
  EXPECT_EQ(HostMemoryLimit(root_), 100 * kMiB);
  EXPECT_EQ(HostCoreLimit(root_), 1);
}

TEST_F(HostLimitsTest, Version1HasAGroupForEachController) {
  Write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/c\n3:memory:/a/b\n0::/");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  Write("sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "104857600");
  Write("sys/fs/cgroup/cpu/c/cpu.cfs_period_us", "100000");
  Write("sys/fs/cgroup/cpu/c/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(HostMemoryLimit(root_), 100 * kMiB);
  EXPECT_EQ(HostCoreLimit(root_), HostCoreLimit(root_ / "no-limits"));
  Write("sys/fs/cgroup/cpu/c/cpu.cfs_quota_us", "100000");
  EXPECT_EQ(HostCoreLimit(root_), 1);
}

TEST_F(HostLimitsTest, AVersion1ContainerHasItsOwnGroupAsTheRoot) {
  Write("proc/self/cgroup", "4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "104857600");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "20000");
  EXPECT_EQ(HostMemoryLimit(root_), 100 * kMiB);
  EXPECT_EQ(HostCoreLimit(root_), 1);
}

}  // namespace
}  // namespace clserve
