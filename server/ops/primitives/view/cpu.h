#pragma once

#include <cstdint>

#include "kernels/primitives/view/cpu.h"
#include "server/ops/primitives/view/view.h"

namespace clserve {

// How a kernel of the CPU shape covers an output of `positions`, each of `bytes`.
class CpuLaunch {
 public:
  CpuLaunch(int64_t positions, int bytes) : positions_(positions), bytes_(bytes) {}

  // `file`, with the macros that kernels/primitives/view/cpu.cl needs.
  Program MakeProgram(std::string file) const;

  // `view` is not empty.
  CpuView MakeView(const View& view, const TensorSpec& input) const;

  absl::Status Run(CommandQueue& queue,
                   absl::FunctionRef<absl::Status(Grid, const CpuTile&)> launch) const;

 private:
  int64_t positions_;
  int bytes_;
};

}  // namespace clserve
