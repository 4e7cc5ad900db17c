#pragma once

#include "absl/strings/string_view.h"

namespace clserve {

// The text of a .cl file, by its path below kernels/; null if there is none.
const char* KernelSource(absl::string_view file);

}  // namespace clserve
