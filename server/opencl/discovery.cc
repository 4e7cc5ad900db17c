#include "server/opencl/discovery.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/host_limits.h"
#include "server/base/log.h"
#include "server/opencl/cl.h"

namespace clserve {
namespace {

std::string BackendOf(const cl::Platform& platform) {
  const std::string vendor = absl::AsciiStrToLower(platform.getInfo<CL_PLATFORM_VENDOR>());
  if (absl::StrContains(vendor, "advanced micro")) return "amd";
  for (const char* backend : {"nvidia", "intel", "pocl"}) {
    if (absl::StrContains(vendor, backend)) return backend;
  }
  return "opencl";
}

FoundDevice DescribeDevice(const cl::Platform& platform, const cl::Device& device) {
  const cl_device_type type = device.getInfo<CL_DEVICE_TYPE>();
  const char* other_type = (type & CL_DEVICE_TYPE_GPU) != 0 ? "gpu" : "accelerator";
  FoundDevice found{
      .kind = {BackendOf(platform), (type & CL_DEVICE_TYPE_CPU) != 0 ? "cpu" : other_type},
      .name = device.getInfo<CL_DEVICE_NAME>(),
      .memory_bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(),
      .handle = device(),
  };
  for (const char* extension : {"cl_khr_fp64", "cl_khr_int64_base_atomics"}) {
    if (!absl::StrContains(device.getInfo<CL_DEVICE_EXTENSIONS>(), extension)) {
      found.missing_extension = extension;
    }
  }
  return found;
}

std::vector<DeviceKind> KindsOf(const std::vector<FoundDevice>& devices) {
  std::vector<DeviceKind> kinds;
  kinds.reserve(devices.size());
  for (const FoundDevice& device : devices) kinds.push_back(device.kind);
  return kinds;
}

std::vector<FoundDevice> AskDrivers() {
  // Left alone, PoCL takes over SIGFPE and counts the host's cores, not the container's.
  setenv("POCL_SIGFPE_HANDLER", "0", /*overwrite=*/0);
  const int cores = HostCoreLimit();
  // Linux often wakes two of its threads on one core, which halves a short kernel's speed. PoCL can
  // only pin thread i to core i, which suits a server that has all the machine's cores.
  if (cores == sysconf(_SC_NPROCESSORS_CONF) && std::getenv("POCL_MAX_PTHREAD_COUNT") == nullptr) {
    setenv("POCL_AFFINITY", "1", /*overwrite=*/0);
  }
  setenv("POCL_MAX_PTHREAD_COUNT", std::to_string(cores).c_str(), /*overwrite=*/0);

  // No platform, or a platform with no device, is an error that leaves the list empty.
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  std::vector<FoundDevice> found;
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    for (const cl::Device& device : devices) found.push_back(DescribeDevice(platform, device));
  }
  const std::vector<DeviceKind> kinds = KindsOf(found);
  for (size_t position = 0; position < found.size(); ++position) {
    found[position].position = position;
    found[position].id = DeviceSelector::Naming(kinds, position).ToString();
  }
  return found;
}

// Most containers have NVIDIA's driver but no ICD file to say so. Empty if that is not the case.
std::string UnlistedNvidiaHint() {
  const auto is_nvidia = [](const FoundDevice& device) { return device.kind.backend == "nvidia"; };
  if (std::any_of(FoundDevices().begin(), FoundDevices().end(), is_nvidia) ||
      dlopen("libnvidia-opencl.so.1", RTLD_LAZY) == nullptr) {
    return "";
  }
  return "NVIDIA's OpenCL driver is installed but shows no GPU. If no ICD file lists it, run: "
         "mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > "
         "/etc/OpenCL/vendors/nvidia.icd (or put that file in the folder that OCL_ICD_VENDORS "
         "names)";
}

absl::Status SelectionError(absl::string_view problem) {
  std::string message = absl::StrCat(problem, ". Devices found:");
  for (const FoundDevice& device : FoundDevices()) {
    absl::StrAppend(&message, "\n  ", device.id, "  ", device.name,
                    device.missing_extension.empty() ? "" : ", which lacks ",
                    device.missing_extension);
  }
  if (FoundDevices().empty()) message += " none. For the CPU, install pocl-opencl-icd.";
  const std::string hint = UnlistedNvidiaHint();
  return Invalid(message, hint.empty() ? "" : "\n", hint);
}

absl::StatusOr<std::vector<FoundDevice>> DefaultDevices() {
  for (const char* type : {"gpu", "cpu"}) {
    std::vector<FoundDevice> chosen = FoundDevices();
    std::erase_if(chosen, [&](const FoundDevice& device) {
      return device.kind.type != type || !device.missing_extension.empty();
    });
    if (chosen.empty()) continue;
    if (const std::string hint = UnlistedNvidiaHint(); !hint.empty()) {
      Log(LogLevel::kWarning, "gpu_unused", {{"hint", hint}});
    }
    return chosen;
  }
  return SelectionError("there is no usable OpenCL device");
}

}  // namespace

const std::vector<FoundDevice>& FoundDevices() {
  static const std::vector<FoundDevice> found = AskDrivers();
  return found;
}

std::vector<size_t> MatchFoundDevices(const DeviceSelector& selector) {
  return selector.Select(KindsOf(FoundDevices()));
}

absl::StatusOr<std::vector<FoundDevice>> SelectDevices(absl::string_view selector) {
  if (selector.empty()) return DefaultDevices();
  const absl::StatusOr<DeviceSelector> parsed = DeviceSelector::Parse(selector);
  if (!parsed.ok()) return SelectionError(parsed.status().message());
  std::vector<FoundDevice> chosen;
  for (const size_t position : MatchFoundDevices(*parsed)) {
    const FoundDevice& device = FoundDevices()[position];
    if (!device.missing_extension.empty()) {
      return SelectionError(absl::StrCat(device.id, " cannot run the kernels"));
    }
    chosen.push_back(device);
  }
  if (chosen.empty()) {
    return SelectionError(absl::StrCat("no device matches '", parsed->ToString(), "'"));
  }
  return chosen;
}

}  // namespace clserve
