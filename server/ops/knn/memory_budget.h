// How a search divides a device's memory budget. docs/internals/resources.md lists the same parts.
#pragma once

#include <algorithm>

#include "common/bytes.h"
#include "server/opencl/device_facts.h"
#include "server/opencl/memory_need.h"

namespace clserve::knn {

// For one page of queries, with their neighbours.
inline size_t PageBytes(const DeviceFacts& facts) {
  return std::min({facts.budget_bytes / 20, facts.max_buffer_bytes, 4 * kGiB});
}

// For the lists and runs of one pass of brute force.
inline size_t ScratchBytes(const DeviceFacts& facts) {
  return std::min({facts.budget_bytes / 16, facts.max_buffer_bytes, kGiB});
}

// All scratch memory: ScratchBytes, half as much for rows that are fetched from the host, and as
// much again for unfinished queries that are searched anew.
inline size_t AllScratchBytes(const DeviceFacts& facts) { return ScratchBytes(facts) / 2 * 5; }

// For points that are streamed through the device, with what is built from each piece.
inline size_t RoomForStreaming(const DeviceFacts& facts) {
  return std::min(facts.budget_bytes / 8, 768 * kMiB);
}

// What the above leave for points that stay on the device.
inline size_t ResidentBytes(const DeviceFacts& facts) {
  return LongJobBytes(facts.budget_bytes) - PageBytes(facts) - AllScratchBytes(facts) -
         RoomForStreaming(facts);
}

}  // namespace clserve::knn
