#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace clserve {

// The numeric HOST:PORT of each server that a gRPC target names now. INVALID_ARGUMENT for a target
// that can never name any, and UNAVAILABLE if the lookup fails. Blocks. `flag` is for messages.
absl::StatusOr<std::set<std::string>> ResolveTarget(const char* flag, const std::string& target);

}  // namespace clserve
