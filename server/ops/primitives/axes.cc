#include "server/ops/primitives/axes.h"

#include <algorithm>

#include "common/status_macros.h"

namespace clserve {

absl::StatusOr<std::vector<int>> CheckAxes(absl::string_view field, const std::vector<int>& given,
                                           const TensorSpec& input) {
  std::vector<int> axes;
  for (const int axis : given) {
    if (axis < -input.rank() || axis >= input.rank()) {
      return Invalid(field, " has ", axis, " and the input is ", input.ToString(), "; ",
                     input.rank() == 0 ? "it has no axes"
                                       : absl::StrCat("axes from ", -input.rank(), " to ",
                                                      input.rank() - 1, " are accepted"));
    }
    axes.push_back(axis < 0 ? axis + input.rank() : axis);
    if (std::count(axes.begin(), axes.end(), axes.back()) > 1) {
      return Invalid(field, " names axis ", axes.back(), " twice; each may appear once");
    }
  }
  return axes;
}

}  // namespace clserve
