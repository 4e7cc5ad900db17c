// Grids and memory shares that the k-NN kernels have in common.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/arithmetic.h"
#include "common/bytes.h"
#include "server/opencl/device_facts.h"
#include "server/opencl/kernel.h"

namespace clserve::knn {

inline bool HasGpuShape(const DeviceFacts& facts) { return facts.shape == LaunchShape::kGpu; }

// At least `items` work-items that do not cooperate.
inline Grid ItemGrid(const DeviceFacts& facts, size_t items) {
  const size_t group_size = HasGpuShape(facts) ? 128 : 1;
  return {CeilDiv(items, group_size), group_size};
}

// For FOR_EACH_ELEMENT of kernels/knn/elements.cl.
inline Grid ElementGrid(const DeviceFacts& facts, size_t elements) {
  const size_t units = facts.compute_units;
  return ItemGrid(facts, HasGpuShape(facts) ? std::min(elements, units * 8192)
                                            : std::min(CeilDiv(elements, 8192), units * 8));
}

// For a TEAM_KERNEL of kernels/knn/teams.cl.
inline Grid TeamGrid(const DeviceFacts& facts, size_t rows) {
  return HasGpuShape(facts) ? Grid{CeilDiv(rows, 16), 256} : Grid{rows, 1};
}

// The device memory for one tile of queries. Each output that stays on the device gets half as
// much.
inline size_t TileBytes(const DeviceFacts& facts) {
  return std::min({facts.budget_bytes / 8, facts.max_buffer_bytes, 4 * kGiB});
}

// The device memory for the lists and runs of brute force.
inline size_t ScratchBytes(const DeviceFacts& facts) {
  return std::min(TileBytes(facts) / 2, kGiB);
}

// What the above leave for points, with a margin for the rounding of buffer sizes.
inline size_t PointBytes(const DeviceFacts& facts) {
  return facts.budget_bytes / 8 * 7 - 2 * TileBytes(facts) - 2 * ScratchBytes(facts);
}

}  // namespace clserve::knn
