#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor.h"

namespace clserve {

// The axes of `input` that a request's `field` names, counted from the front. Each may appear once.
absl::StatusOr<std::vector<int>> CheckAxes(absl::string_view field, const std::vector<int>& given,
                                           const TensorSpec& input);

}  // namespace clserve
