#pragma once

#include <cstddef>
#include <filesystem>

namespace clserve {

// What this process may use: the machine's, or its control group's if that is less. /proc and /sys
// are looked for under `root`.
size_t HostMemoryLimit(const std::filesystem::path& root = "/");
int HostCoreLimit(const std::filesystem::path& root = "/");
// Whether a thread may spin for a moment, since a core that sleeps is slow to wake.
bool HasCoresToSpin();

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

}  // namespace clserve
