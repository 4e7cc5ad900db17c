// For operations that fill a dense output, element by element, from strided views of their inputs.
// cpu.h and gpu.h in this folder are the host's side of cpu.cl and gpu.cl in
// kernels/primitives/view/.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/tensor.h"
#include "server/opencl/command_queue.h"

namespace clserve {

// An axis of the output, and how many input elements lie between its neighbours.
struct Axis {
  int64_t size = 1;
  int64_t stride = 0;
};

// The elements of an input that go to the positions of an output, in row-major order.
struct View {
  static View Dense(const Shape& shape);
  // A dense `input`, stretched as in NumPy to `output`, which it must fit.
  static View Broadcast(const Shape& input, const Shape& output);

  // The same on as few axes as possible, and on at least one.
  View Collapsed() const;
  // The same in units of a byte, for elements of `bytes`. It is collapsed.
  View OfBytes(int bytes) const;

  // The offset in the input of the output's first element.
  int64_t origin = 0;
  // Outermost first.
  std::vector<Axis> axes;
};

// An axis of stride 0: over each `length` positions, the elements recur every `period`.
struct Repetition {
  int64_t period;
  int64_t length;
};

// Outermost first.
std::vector<Repetition> FindRepetitions(const View& view);

// The length of the stretches of the output within which positions `spacing` apart have the same
// element. Stretches start at its multiples. It is at least 2.
int64_t RepeatLength(const View& view, int64_t spacing);

// Calls `launch` with the begin and end of each tile of `positions`. A position is as much work as
// `elements_each` elements.
absl::Status ForEachTile(CommandQueue& queue, int64_t positions, int64_t elements_each,
                         absl::FunctionRef<absl::Status(int64_t, int64_t)> launch);

}  // namespace clserve
