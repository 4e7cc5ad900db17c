#include "common/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/arithmetic.h"

namespace clserve {
namespace {

// The folders of this process's control group and of its ancestors, each of which can set a limit.
// Version 2 has one hierarchy, whose `controller` is empty, and version 1 has one for each
// controller. A container may have its own group mounted as the root, so some may not exist.
std::vector<std::filesystem::path> ControlGroups(const std::filesystem::path& root,
                                                 const std::string& controller) {
  std::vector<std::filesystem::path> groups = {root / "sys/fs/cgroup" / controller};
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    // Such as "4:cpu,cpuacct:/system.slice/clserve.service".
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !absl::StrContains("," + fields[1] + ",", "," + controller + ",")) {
      continue;
    }
    for (const auto& part : std::filesystem::path(fields[2]).relative_path()) {
      groups.push_back(groups.back() / part);
    }
  }
  return groups;
}

}  // namespace

size_t HostMemoryLimit(const std::filesystem::path& root) {
  size_t limit = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto& [controller, name] :
       {std::pair{"", "memory.max"}, {"memory", "memory.limit_in_bytes"}}) {
    for (const std::filesystem::path& group : ControlGroups(root, controller)) {
      // No limit reads "max" in version 2, and as a huge number in version 1.
      if (size_t bytes = 0; std::ifstream(group / name) >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

int HostCoreLimit(const std::filesystem::path& root) {
  cpu_set_t allowed;
  int64_t limit = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  int64_t quota = 0;
  int64_t period = 0;
  // No quota reads "max" in version 2, and -1 in version 1.
  const auto apply_quota = [&] {
    if (quota > 0 && period > 0) limit = std::min(limit, CeilDiv(quota, period));
  };
  for (const std::filesystem::path& group : ControlGroups(root, "")) {
    if (std::ifstream(group / "cpu.max") >> quota >> period) apply_quota();
  }
  for (const std::filesystem::path& group : ControlGroups(root, "cpu")) {
    if (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
        std::ifstream(group / "cpu.cfs_period_us") >> period) {
      apply_quota();
    }
  }
  return static_cast<int>(limit);
}

bool HasCoresToSpin() {
  constexpr int kLeastCores = 8;
  static const bool has_cores = HostCoreLimit() >= kLeastCores;
  return has_cores;
}

}  // namespace clserve
