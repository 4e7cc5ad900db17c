// Grids for kernels whose work-items do not cooperate.
#pragma once

#include <algorithm>

#include "common/arithmetic.h"
#include "server/opencl/device_facts.h"
#include "server/opencl/kernel.h"

namespace clserve {

inline bool HasGpuShape(const DeviceFacts& facts) { return facts.shape == LaunchShape::kGpu; }

// At least `items` work-items.
inline Grid ItemGrid(const DeviceFacts& facts, size_t items) {
  const size_t group_size = HasGpuShape(facts) ? 128 : 1;
  return {CeilDiv(items, group_size), group_size};
}

// For FOR_EACH_ELEMENT of kernels/primitives/elements.cl.
inline Grid ElementGrid(const DeviceFacts& facts, size_t elements) {
  const size_t units = facts.compute_units;
  return ItemGrid(facts, HasGpuShape(facts) ? std::min(elements, units * 8192)
                                            : std::min(CeilDiv(elements, 8192), units * 8));
}

}  // namespace clserve
