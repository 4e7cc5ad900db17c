#pragma once

#include <cstddef>
#include <string>

namespace clserve {

// How kernels divide their work.
enum class LaunchShape {
  // Many work-items in groups of up to 256 that read side by side and share local memory.
  kGpu,
  // Groups of one work-item, each with a long contiguous run.
  kCpu,
};

enum class TensorCores {
  kNone,
  // NVIDIA's mma.sync, from compute capability 8.0.
  kNative,
  // The portable twin of those instructions, so that tests can run their kernels anywhere.
  kEmulated,
};

// How much a whole device did in a second, in a short measurement. 0 if it was not measured.
struct DeviceRates {
  double float32_fmas = 0;
  double float64_fmas = 0;
  // Read and written together.
  double copied_bytes = 0;
};

// What operations plan with.
struct DeviceFacts {
  // A device selector that picks this device alone, such as "nvidia:gpu:0".
  std::string id;
  std::string name;
  LaunchShape shape = LaunchShape::kCpu;
  TensorCores tensor_cores = TensorCores::kNone;
  // Whether the tensor cores can also be used as Hopper's wgmma does, or its portable twin.
  bool has_warpgroups = false;
  // Whether the hardware is a CPU, whatever `shape` says. It decides how long a tile may be.
  bool is_cpu = true;
  // Whether it is a CPU with AVX-512's integer dot products.
  bool has_vnni = false;
  // Kernels are compiled with NVIDIA_PTX defined and may use inline PTX.
  bool has_ptx = false;
  int compute_units = 1;
  // Only GPUs unlike those that the predictions of time were fitted on are measured.
  DeviceRates rates;
  // At most 48 KiB in the GPU shape.
  size_t local_bytes = 0;
  // The most for local arrays that a kernel declares itself. At least `local_bytes`.
  size_t declared_local_bytes = 0;
  // All that the device has, and what the server may use of that.
  size_t memory_bytes = 0;
  size_t budget_bytes = 0;
  // At most `budget_bytes`.
  size_t max_buffer_bytes = 0;
};

}  // namespace clserve
