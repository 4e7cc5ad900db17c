#pragma once

#include <cstddef>
#include <optional>

#include "server/opencl/discovery.h"

namespace clserve {

// The memory of a GPU that no program uses now. OpenCL has no query for it, so this asks in the
// vendor's own way, and is empty where there is none.
std::optional<size_t> FreeDeviceBytes(const FoundDevice& device);

}  // namespace clserve
