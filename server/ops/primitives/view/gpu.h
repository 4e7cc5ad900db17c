#pragma once

#include <cstdint>

#include "kernels/primitives/view/gpu.h"
#include "server/ops/primitives/view/view.h"

namespace clserve {

struct Packing {
  // The elements in a packet, and the packets that a work-item has in flight.
  int lanes;
  int packets;
  // The repetitions of a broadcast input. If there are any, a work-item's packets may be spaced so
  // that they share that input's elements, and the kernel must then loop up to the tile's depth.
  std::vector<Repetition> repetitions;
};

// How a kernel of the GPU shape covers an output of `elements`, from inputs of at most
// `input_elements`.
class GpuLaunch {
 public:
  GpuLaunch(const DeviceFacts& facts, int64_t elements, int64_t input_elements,
            const Packing& packing);

  // `file`, with the macros that kernels/primitives/view/gpu.cl needs.
  Program MakeProgram(std::string file) const;

  // `view` is collapsed, and not empty.
  GpuView MakeView(const View& view) const;

  absl::Status Run(CommandQueue& queue,
                   absl::FunctionRef<absl::Status(Grid, const GpuTile&)> launch) const;

 private:
  int index_bits_;
  int64_t elements_;
  int lanes_;
  int packets_;
  int64_t spacing_;
  int64_t depth_;
};

}  // namespace clserve
