#include "server/opencl/discovery.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/host_limits.h"
#include "server/base/log.h"
#include "server/opencl/cl.h"
#include "server/opencl/free_memory.h"
#include "server/opencl/platforms.h"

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
  const bool is_cpu = found.kind.type == "cpu";
  found.shares_host_memory = is_cpu || device.getInfo<CL_DEVICE_HOST_UNIFIED_MEMORY>() != CL_FALSE;
  const cl_device_fp_config floats = device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>();
  found.defect = FindDefect({
      .is_cpu = is_cpu,
      .language_version = device.getInfo<CL_DEVICE_OPENCL_C_VERSION>(),
      .extensions = device.getInfo<CL_DEVICE_EXTENSIONS>(),
      .has_compiler = device.getInfo<CL_DEVICE_COMPILER_AVAILABLE>() != CL_FALSE,
      .has_subnormals = (floats & CL_FP_DENORM) != 0,
      .rounds_roots_correctly = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
  });
  return found;
}

std::vector<DeviceKind> KindsOf(std::span<const FoundDevice> devices) {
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

  std::vector<FoundDevice> found;
  for (const cl::Platform& platform : LoadPlatforms()) {
    // Having no device is an error that leaves the list empty.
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

// Empty unless NVIDIA's driver is here and none of its devices are.
std::string MissingNvidiaHint(std::span<const FoundDevice> found) {
  const auto is_nvidia = [](const FoundDevice& device) { return device.kind.backend == "nvidia"; };
  if (std::any_of(found.begin(), found.end(), is_nvidia) || !HasNvidiaDriver()) return "";
  return "NVIDIA's OpenCL driver is installed but shows no GPU. Check that nvidia-smi lists one. "
         "If OCL_ICD_VENDORS is set, or TMPDIR cannot be written, an ICD file must also name "
         "libnvidia-opencl.so.1";
}

absl::Status SelectionError(absl::string_view problem, std::span<const FoundDevice> found) {
  std::string message = absl::StrCat(problem, ". Devices found:");
  for (const FoundDevice& device : found) {
    absl::StrAppend(&message, "\n  ", device.id, "  ", device.name,
                    device.defect.empty() ? "" : ", which ", device.defect);
  }
  if (found.empty()) message += " none. For the CPU, install pocl-opencl-icd.";
  const std::string hint = MissingNvidiaHint(found);
  return Invalid(message, hint.empty() ? "" : "\n", hint);
}

std::vector<FoundDevice> UsableMatches(const DeviceSelector& selector,
                                       std::span<const FoundDevice> found) {
  std::vector<FoundDevice> usable;
  for (const size_t position : selector.Select(KindsOf(found))) {
    const FoundDevice& device = found[position];
    if (device.defect.empty()) {
      usable.push_back(device);
      usable.back().free_bytes = FreeDeviceBytes(device);
    } else {
      Log(LogLevel::kWarning, "device_skipped",
          {{"id", device.id}, {"name", device.name}, {"reason", "it " + device.defect}});
    }
  }
  return usable;
}

absl::StatusOr<std::vector<FoundDevice>> DefaultDevices(std::span<const FoundDevice> found) {
  for (const char* type : {"gpu", "cpu"}) {
    ASSIGN_OR_RETURN(const DeviceSelector selector, DeviceSelector::Parse(type));
    std::vector<FoundDevice> chosen = UsableMatches(selector, found);
    if (chosen.empty()) continue;
    if (const std::string hint = MissingNvidiaHint(found); !hint.empty()) {
      Log(LogLevel::kWarning, "gpu_unused", {{"hint", hint}});
    }
    return chosen;
  }
  return SelectionError("there is no usable OpenCL device", found);
}

}  // namespace

std::string FindDefect(const DeviceAbilities& abilities) {
  for (const char* old_version : {"OpenCL C 1.0", "OpenCL C 1.1"}) {
    if (abilities.language_version.starts_with(old_version)) {
      return absl::StrCat("has ", old_version, ", not 1.2");
    }
  }
  if (!abilities.has_compiler) return "has no compiler";
  for (const char* extension : {"cl_khr_fp64", "cl_khr_int64_base_atomics"}) {
    if (!absl::StrContains(abilities.extensions, extension)) {
      return absl::StrCat("lacks ", extension);
    }
  }
  // A CPU's own instructions have both, whether or not its driver says so.
  if (abilities.is_cpu) return "";
  if (!abilities.has_subnormals) return "flushes subnormal float32 numbers to zero";
  if (!abilities.rounds_roots_correctly) return "lacks a correctly rounded float32 square root";
  return "";
}

const std::vector<FoundDevice>& FoundDevices() {
  static const std::vector<FoundDevice> found = AskDrivers();
  return found;
}

std::vector<size_t> MatchFoundDevices(const DeviceSelector& selector) {
  return selector.Select(KindsOf(FoundDevices()));
}

absl::StatusOr<std::vector<FoundDevice>> SelectDevices(absl::string_view selector,
                                                       std::span<const FoundDevice> found) {
  if (selector.empty()) return DefaultDevices(found);
  const absl::StatusOr<DeviceSelector> parsed = DeviceSelector::Parse(selector);
  if (!parsed.ok()) return SelectionError(parsed.status().message(), found);
  std::vector<FoundDevice> chosen = UsableMatches(*parsed, found);
  if (!chosen.empty()) return chosen;
  const char* usable = parsed->Select(KindsOf(found)).empty() ? "" : "usable ";
  return SelectionError(absl::StrCat("no ", usable, "device matches '", parsed->ToString(), "'"),
                        found);
}

}  // namespace clserve
