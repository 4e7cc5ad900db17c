#include "server/ops/primitives/view/view.h"

#include <algorithm>

namespace clserve {

View View::Dense(const Shape& shape) {
  View view = {.axes = std::vector<Axis>(shape.size())};
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    view.axes[i] = {shape[i], stride};
    stride *= shape[i];
  }
  return view;
}

View View::Broadcast(const Shape& input, const Shape& output) {
  View view = Dense(input);
  view.axes.insert(view.axes.begin(), output.size() - input.size(), Axis());
  for (size_t i = 0; i < output.size(); ++i) {
    if (view.axes[i].size == 1) view.axes[i] = {.size = output[i], .stride = 0};
  }
  return view;
}

View View::Collapsed() const {
  std::vector<Axis> collapsed;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!collapsed.empty() && collapsed.back().stride == axis.size * axis.stride) {
      collapsed.back() = {collapsed.back().size * axis.size, axis.stride};
    } else {
      collapsed.push_back(axis);
    }
  }
  if (collapsed.empty()) collapsed.push_back({.size = 1, .stride = 1});
  return {origin, std::move(collapsed)};
}

View View::OfBytes(int bytes) const {
  View view = {origin * bytes, axes};
  for (Axis& axis : view.axes) axis.stride *= bytes;
  view.axes.push_back({.size = bytes, .stride = 1});
  return view.Collapsed();
}

std::vector<Repetition> FindRepetitions(const View& view) {
  std::vector<Repetition> repetitions;
  int64_t period = 1;
  for (auto axis = view.axes.rbegin(); axis != view.axes.rend(); period *= axis++->size) {
    if (axis->stride == 0) repetitions.insert(repetitions.begin(), {period, period * axis->size});
  }
  return repetitions;
}

int64_t RepeatLength(const View& view, int64_t spacing) {
  int64_t longest = 2;
  for (const auto [period, length] : FindRepetitions(view)) {
    if (spacing % period == 0) longest = std::max(longest, length);
  }
  return longest;
}

absl::Status ForEachTile(CommandQueue& queue, int64_t positions, int64_t elements_each,
                         absl::FunctionRef<absl::Status(int64_t, int64_t)> launch) {
  // Some milliseconds of work, and a whole number of packets or blocks.
  const int64_t elements = queue.facts().is_cpu ? 15 << 21 : int64_t{1} << 31;
  const int64_t size = std::max<int64_t>(elements / elements_each, 1);
  for (int64_t begin = 0; begin < positions; begin += size) {
    if (begin > 0) RETURN_IF_ERROR(queue.EndTile());
    RETURN_IF_ERROR(launch(begin, std::min(begin + size, positions)));
  }
  return absl::OkStatus();
}

}  // namespace clserve
