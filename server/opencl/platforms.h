// The OpenCL drivers of this machine.
#pragma once

#include <vector>

#include "server/opencl/cl.h"

namespace clserve {

// Whether NVIDIA's OpenCL library can be loaded. It may still have no GPU to show.
bool HasNvidiaDriver();

// Those that ICD files name, and NVIDIA's, which most containers have with no such file. If
// OCL_ICD_VENDORS is set, only those that it names. This must be the process's first OpenCL call,
// and it changes the environment for a moment, so no other thread may read that meanwhile.
std::vector<cl::Platform> LoadPlatforms();

}  // namespace clserve
