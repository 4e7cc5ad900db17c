// Formats that are not read, but that users are likely to try.
#pragma once

#include "absl/status/status.h"

namespace clserve::cli {

// Fails with the name of the file's format and a way to convert it, if its first bytes are those of
// such a format.
absl::Status RefuseForeignFormat(absl::string_view file);

}  // namespace clserve::cli
