#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace clserve {

// A random text that the first server of a group leaves in the data directory. Servers that have
// directories of their own by mistake thus never answer for each other's indexes. Blocks.
absl::StatusOr<std::string> DirectoryId(const std::filesystem::path& directory);

}  // namespace clserve
