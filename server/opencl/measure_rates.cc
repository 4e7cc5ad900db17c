#include "server/opencl/measure_rates.h"

#include <algorithm>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "server/base/clock.h"

namespace clserve {
namespace {

// As in kernels/measure_rates.cl.
constexpr double kChains = 8;
constexpr size_t kGroupSize = 256;
constexpr size_t kGroupsPerUnit = 8;
// Long enough that the launch and the wait hardly count.
constexpr double kLeastSeconds = 1e-3;
constexpr size_t kCopiedBytes = 256 * kMiB;

// The shortest of a few runs, since others may be using the device and its clock may be idling.
absl::StatusOr<double> LeastSeconds(CommandQueue& queue, absl::FunctionRef<absl::Status()> work) {
  double least = HUGE_VAL;
  for (int run = 0; run < 3; ++run) {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(work());
    RETURN_IF_ERROR(queue.Finish());
    least = std::min(least, SecondsSince(start));
  }
  return least;
}

absl::StatusOr<double> FmasPerSecond(CommandQueue& queue, DataType type) {
  const Program program = Program("measure_rates.cl").DefineType("REAL", type);
  const Grid grid{kGroupsPerUnit * queue.facts().compute_units, kGroupSize};
  for (uint32_t steps = 256;; steps *= 4) {
    ASSIGN_OR_RETURN(const double seconds, LeastSeconds(queue, [&] {
                       return queue.Launch(program, "MultiplyAndAdd", grid, steps, 0.5F, Buffer());
                     }));
    if (seconds >= kLeastSeconds) return kChains * steps * grid.groups * grid.group_size / seconds;
  }
}

absl::StatusOr<double> CopiedBytesPerSecond(CommandQueue& queue) {
  constexpr int kCopies = 4;
  if (queue.facts().max_buffer_bytes < 2 * kCopiedBytes) return 0;
  ASSIGN_OR_RETURN(const Buffer both, queue.Allocate(2 * kCopiedBytes));
  ASSIGN_OR_RETURN(const double seconds, LeastSeconds(queue, [&] {
                     for (int copy = 0; copy < kCopies; ++copy) {
                       RETURN_IF_ERROR(queue.Copy(both, 0, both, kCopiedBytes, kCopiedBytes));
                     }
                     return absl::OkStatus();
                   }));
  return 2.0 * kCopies * kCopiedBytes / seconds;
}

}  // namespace

absl::StatusOr<DeviceRates> MeasureRates(CommandQueue& queue) {
  DeviceRates rates;
  ASSIGN_OR_RETURN(rates.float32_fmas, FmasPerSecond(queue, DataType::kFloat32));
  ASSIGN_OR_RETURN(rates.float64_fmas, FmasPerSecond(queue, DataType::kFloat64));
  ASSIGN_OR_RETURN(rates.copied_bytes, CopiedBytesPerSecond(queue));
  return rates;
}

}  // namespace clserve
