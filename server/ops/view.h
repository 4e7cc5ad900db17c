// The host side of kernels/view/: what operations share that fill a dense output, element by
// element, from strided views of their inputs.
#pragma once

#include <cstdint>
#include <span>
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

// These three mirror the structs of kernels/view/view.cl, which describes the fields.
struct Carry {
  uint64_t period;
  int64_t jump;
  uint64_t reciprocal;
  uint64_t shift;
  uint64_t ramp;
};

struct View {
  int64_t origin;
  int64_t step;
  int64_t carries;
  Carry carry[kMaxRank - 1];
  Carry repeat;
};

struct ViewTile {
  int64_t begin;
  int64_t end;
  int64_t depth;
  Carry spacing;
};

// How the GPU shape divides the output.
struct Packing {
  // The elements in a packet, and the packets that a work-item has in flight.
  int lanes;
  int packets;
  // The collapsed axes of a broadcast input. If it repeats, a work-item's packets are spaced to
  // share its elements, and the kernel must go on to the tile's depth.
  std::span<const Axis> broadcast;
};

// How a kernel covers an output of `elements`, from inputs of at most `input_elements`.
class ViewLaunch {
 public:
  ViewLaunch(const DeviceFacts& facts, int64_t elements, int64_t input_elements, Packing packing);

  // `folder`/gpu.cl or `folder`/cpu.cl, with the macros that kernels/view/ needs.
  Program MakeProgram(absl::string_view folder) const;

  // `axes` are collapsed, and none is empty.
  View MakeView(int64_t origin, const std::vector<Axis>& axes) const;

  absl::Status ForEachTile(Lane& lane,
                           absl::FunctionRef<absl::Status(Grid, const ViewTile&)> launch) const;

 private:
  bool gpu_shape_;
  int index_bits_;
  int64_t elements_;
  int lanes_;
  int packets_;
  int64_t spacing_;
  int64_t depth_;
};

}  // namespace clserve
