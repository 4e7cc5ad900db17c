// Whether an index is spread, and how over the devices of one server.
#pragma once

#include <span>

#include "common/index_info.h"
#include "server/opencl/device.h"
#include "server/ops/knn/segments/row_share.h"

namespace clserve::knn {

// What the searches of an index are divided over: nothing, the devices of this server, or the
// servers of a group.
enum class Reach { kOneDevice, kDevices, kGroup };

// The smallest reach at which all `rows` of the index stay on devices, or the largest there is if
// the index asks to be spread. Only a named index can reach a group.
Reach ReachOf(const IndexInfo& index, int64_t rows, std::span<const Device* const> devices,
              bool is_in_group);

// For each device, a part of `share` in proportion to its memory.
std::vector<RowShare> DealToDevices(const RowShare& share, std::span<const Device* const> devices);

}  // namespace clserve::knn
