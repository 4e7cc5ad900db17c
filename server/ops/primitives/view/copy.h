#pragma once

#include "server/ops/primitives/view/view.h"

namespace clserve {

// Fills the dense `output`, which has just the size for them, with the elements that `view` picks
// from `input`. `spec` is the input's, and the view is not empty.
absl::Status CopyView(CommandQueue& queue, const View& view, const TensorSpec& spec,
                      const Buffer& input, const Buffer& output);

}  // namespace clserve
