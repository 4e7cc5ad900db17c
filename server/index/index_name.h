#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace clserve {

// INVALID_ARGUMENT unless `name` may name an index. A valid name is safe as part of a path.
absl::Status ValidateIndexName(absl::string_view name);

// `status` with the index named in its message, unless it is OK or the index has no name.
absl::Status AboutIndex(absl::string_view name, const absl::Status& status);

}  // namespace clserve
