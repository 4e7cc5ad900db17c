// Whether an index is spread, and how over the devices of one server.
#pragma once

#include <span>

#include "common/index_info.h"
#include "server/opencl/device.h"
#include "server/ops/knn/segments/row_share.h"

namespace clserve::knn {

// Over what the searches of an index are divided.
enum class Reach { kOneDevice, kDevices, kGroup };

// No farther than it takes for all `rows` of the index to stay on devices, unless the index asks to
// be spread. Only a named index can reach a group.
Reach ReachOf(const IndexInfo& index, int64_t rows, std::span<const Device* const> devices,
              bool is_in_group);

// For each device, a part of `share` in proportion to its memory.
std::vector<RowShare> DealToDevices(const RowShare& share, std::span<const Device* const> devices);

}  // namespace clserve::knn
