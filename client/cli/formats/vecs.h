// .fvecs, .bvecs and .ivecs: each row is its length as an int32, and then its elements.
#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// Checks the file's size. The length of each row is checked when it is read.
absl::StatusOr<StoredRows> FindVecsRows(const Bytes& file, DataType type);

}  // namespace clserve::cli
