// .fvecs, .bvecs and .ivecs: each row is its length as an int32, and then its elements.
#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

absl::StatusOr<Tensor> ParseVecs(absl::string_view file, DataType type);

}  // namespace clserve::cli
