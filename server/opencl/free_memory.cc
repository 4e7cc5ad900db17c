#include "server/opencl/free_memory.h"

#include <dlfcn.h>

#include <array>

#include "absl/strings/escaping.h"
#include "common/bytes.h"
#include "server/opencl/cl.h"

namespace clserve {
namespace {

// NVIDIA's management library comes with the driver, so it cannot be linked at build time. Its
// functions return 0 for success.
template <typename... Arguments>
bool CallNvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

std::optional<size_t> FreeNvidiaBytes(cl_device_id device) {
  std::array<char, CL_UUID_SIZE_KHR> uuid;
  if (clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, uuid.size(), uuid.data(), nullptr) !=
      CL_SUCCESS) {
    return std::nullopt;
  }
  std::string name = absl::BytesToHexString({uuid.data(), uuid.size()});
  for (const int digits : {20, 16, 12, 8}) name.insert(digits, "-");
  name.insert(0, "GPU-");

  struct {
    uint64_t total;
    uint64_t free;
    uint64_t used;
  } memory = {};
  void* handle = nullptr;
  if (!CallNvml("nvmlInit_v2")) return std::nullopt;
  const bool known = CallNvml("nvmlDeviceGetHandleByUUID", name.c_str(), &handle) &&
                     CallNvml("nvmlDeviceGetMemoryInfo", handle, &memory);
  CallNvml("nvmlShutdown");
  return known ? std::optional(memory.free) : std::nullopt;
}

std::optional<size_t> FreeAmdBytes(cl_device_id device) {
  // All that is free, then the largest free block.
  std::array<size_t, 2> kibibytes = {};
  const cl_int error = clGetDeviceInfo(device, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, sizeof(kibibytes),
                                       kibibytes.data(), nullptr);
  return error == CL_SUCCESS ? std::optional(kibibytes[0] * kKiB) : std::nullopt;
}

}  // namespace

std::optional<size_t> FreeDeviceBytes(const FoundDevice& device) {
  auto* const handle = static_cast<cl_device_id>(device.handle);
  if (device.kind.backend == "nvidia") return FreeNvidiaBytes(handle);
  if (device.kind.backend == "amd") return FreeAmdBytes(handle);
  return std::nullopt;
}

}  // namespace clserve
