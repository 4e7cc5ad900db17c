// The host side of kernels/view/: what operations share that fill a dense output, element by
// element, from strided views of their inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/tensor.h"
#include "server/opencl/lane.h"

namespace clserve {

// An axis of the output, and how many input elements lie between its neighbours.
struct Axis {
  int64_t size = 1;
  int64_t stride = 0;
};

// The axes of a dense tensor, outermost first.
std::vector<Axis> DenseAxes(const Shape& shape);

// The same elements in the same order on as few axes as possible, and on at least one.
std::vector<Axis> CollapseAxes(const std::vector<Axis>& axes);

// Mirrors View in kernels/view/view.cl, which describes the fields.
struct View {
  struct Carry {
    uint64_t period;
    int64_t jump;
    uint64_t reciprocal;
    uint32_t shift;
    uint32_t short_reciprocal;
  };

  int64_t origin;
  int64_t step;
  int64_t carries;
  Carry carry[kMaxRank - 1];
};

// How the GPU shape divides the output: each work-item writes `packets` of `lanes` elements.
struct Packing {
  int lanes;
  int packets;
};

// How a kernel covers an output of `elements`, from inputs of at most `input_elements`.
class ViewLaunch {
 public:
  ViewLaunch(const DeviceFacts& facts, int64_t elements, int64_t input_elements, Packing packing);

  // `folder`/gpu.cl or `folder`/cpu.cl, with the macros that kernels/view/ needs.
  Program MakeProgram(absl::string_view folder) const;

  // `axes` are collapsed, and none is empty.
  View MakeView(int64_t origin, const std::vector<Axis>& axes) const;

  // Calls `launch` for each tile [begin, end) of the output.
  absl::Status ForEachTile(
      Lane& lane, absl::FunctionRef<absl::Status(Grid, int64_t begin, int64_t end)> launch) const;

 private:
  bool gpu_shape_;
  int index_bits_;
  int64_t elements_;
  Packing packing_;
};

}  // namespace clserve
