#pragma once

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/status/statusor.h"
#include "common/status_macros.h"

namespace clserve {

// The text of the file at `path`, which must not be an empty file. An empty path gives an empty
// text. `option` is the flag that gave the path, for messages.
inline absl::StatusOr<std::string> ReadCredentialFile(const char* option, const std::string& path) {
  if (path.empty()) return std::string();
  const std::ifstream file(path);
  if (!file) return Invalid(option, " '", path, "' cannot be read: ", std::strerror(errno));
  std::ostringstream text;
  if (!(text << file.rdbuf())) return Invalid(option, " '", path, "' is empty");
  return text.str();
}

}  // namespace clserve
