// Which histogram each element belongs to, and pieces of the input that one launch can take.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "server/ops/operation.h"

namespace clserve::histogram {

struct Axis {
  // A kept axis tells histograms apart; the others are summed over.
  bool kept() const { return histogram_stride != 0; }

  int64_t size = 1;
  int64_t histogram_stride = 0;
};

// Consecutive elements of the input, as a row-major array.
struct Box {
  // The box that covers a whole tensor, which must not be empty. `per_axis` holds distinct axes,
  // none negative.
  static Box Of(const Shape& shape, const std::vector<int>& per_axis);

  int64_t elements() const;

  // Outermost first. None has size 1, and no two neighbours could be merged into one.
  absl::InlinedVector<Axis, kMaxRank> axes;
  int64_t first_element = 0;
  int64_t first_histogram = 0;
};

// `box.first_element` counts from the start of `buffer`.
using BoxVisitor = absl::FunctionRef<absl::Status(const Box& box, const Buffer& buffer)>;

// Brings an input to the device: at once if it fits, else box by box.
class BoxReader {
 public:
  // The outputs already take `output_bytes` of the device's budget.
  static absl::StatusOr<BoxReader> Create(CommandQueue& queue, const ValuePtr& input,
                                          size_t output_bytes);

  // Adds to `need` what a reader made with the same arguments holds.
  static void PlanMemory(const DeviceFacts& facts, const PlannedInput& input, size_t output_bytes,
                         MemoryNeed& need);

  // Whether ForEach leaves `box` in one piece.
  bool TakesWhole(const Box& box) const { return box.elements() <= max_elements_; }

  // Splits `whole` into boxes of at most 2^30 elements, each a tile of work. Those of a single
  // axis start at multiples of 16 elements.
  absl::Status ForEach(const Box& whole, BoxVisitor visit) const;

 private:
  BoxReader(CommandQueue& queue, ValuePtr input) : queue_(&queue), input_(std::move(input)) {}

  CommandQueue* queue_;
  ValuePtr input_;
  // Null when the input is streamed.
  Buffer resident_;
  int64_t max_elements_ = 0;
};

}  // namespace clserve::histogram
