#include "server/ops/histogram/box.h"

#include <algorithm>
#include <bit>

namespace clserve::histogram {
namespace {

// Kernels index a box with 32 bits. A GPU counts this many in 0.5 to 15 ms.
constexpr int64_t kMaxBoxElements = int64_t{1} << 30;
// What one core counts in about 10 ms.
constexpr int64_t kBoxElementsPerCore = int64_t{1} << 23;
constexpr size_t kMinStreamedElements = 16;
constexpr size_t kMaxStreamedBytes = 256 * kMiB;

// The elements of each box if the input is too large to be copied to the device whole, else 0.
size_t StreamedElements(const DeviceFacts& facts, const TensorSpec& input, size_t output_bytes) {
  const size_t room = facts.budget_bytes - output_bytes;
  if (input.bytes() <= std::min(facts.max_buffer_bytes, room / 2)) return 0;
  const size_t bytes = std::min({facts.max_buffer_bytes, room / 8, kMaxStreamedBytes});
  return std::bit_floor(std::max(bytes / SizeOf(input.dtype), kMinStreamedElements));
}

}  // namespace

Box Box::Of(const Shape& shape, const std::vector<int>& per_axis) {
  int64_t histogram_strides[kMaxRank] = {};
  int64_t stride = 1;
  for (int i = static_cast<int>(per_axis.size()) - 1; i >= 0; --i) {
    histogram_strides[per_axis[i]] = stride;
    stride *= shape[per_axis[i]];
  }
  Box box;
  for (size_t i = 0; i < shape.size(); ++i) {
    Axis axis{shape[i], histogram_strides[i]};
    if (axis.size == 1) continue;
    if (!box.axes.empty() &&
        box.axes.back().histogram_stride == axis.size * axis.histogram_stride) {
      axis.size *= box.axes.back().size;
      box.axes.pop_back();
    }
    box.axes.push_back(axis);
  }
  return box;
}

int64_t Box::elements() const {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

absl::StatusOr<BoxReader> BoxReader::Create(CommandQueue& queue, const ValuePtr& input,
                                            size_t output_bytes) {
  const DeviceFacts& facts = queue.facts();
  const TensorSpec& spec = input->spec();
  BoxReader reader(queue, input);
  reader.max_elements_ = facts.is_cpu
                             ? std::min(kBoxElementsPerCore * facts.compute_units, kMaxBoxElements)
                             : kMaxBoxElements;
  const size_t streamed = StreamedElements(facts, spec, output_bytes);
  // A large input that is on the device anyway is read in place, if the job may hold it there.
  if (streamed == 0 || (input->IsOn(queue.device()) &&
                        (!input->IsKept() || queue.TryHold(input.get(), spec.bytes())))) {
    ASSIGN_OR_RETURN(reader.resident_, input->On(queue));
  } else {
    reader.max_elements_ = std::min<int64_t>(reader.max_elements_, streamed);
  }
  return reader;
}

void BoxReader::PlanMemory(const DeviceFacts& facts, const PlannedInput& input, size_t output_bytes,
                           MemoryNeed& need) {
  const size_t streamed = StreamedElements(facts, input.spec, output_bytes);
  if (streamed == 0) input.AddWholeTo(need);
  // One box is copied while the two before it are in flight.
  need.device_bytes += 3 * streamed * SizeOf(input.spec.dtype);
}

absl::Status BoxReader::ForEach(const Box& whole, BoxVisitor visit) const {
  if (TakesWhole(whole)) {
    if (resident_) return visit(whole, resident_);
    const size_t width = SizeOf(input_->spec().dtype);
    ASSIGN_OR_RETURN(const Buffer buffer, queue_->Allocate(whole.elements() * width));
    RETURN_IF_ERROR(input_->CopyTo(*queue_, whole.first_element * width, buffer.size(), buffer, 0,
                                   CommandQueue::Order::kAhead));
    return visit({.axes = whole.axes, .first_histogram = whole.first_histogram}, buffer);
  }
  const Axis outermost = whole.axes.front();
  const int64_t stride = whole.elements() / outermost.size;
  const int64_t step = std::max<int64_t>(max_elements_ / stride, 1);
  for (int64_t index = 0; index < outermost.size; index += step) {
    Box piece = whole;
    piece.first_element += index * stride;
    piece.first_histogram += index * outermost.histogram_stride;
    piece.axes.front().size = std::min(step, outermost.size - index);
    if (piece.axes.front().size == 1) piece.axes.erase(piece.axes.begin());
    if (index > 0) RETURN_IF_ERROR(queue_->EndTile());
    RETURN_IF_ERROR(ForEach(piece, visit));
  }
  return absl::OkStatus();
}

}  // namespace clserve::histogram
