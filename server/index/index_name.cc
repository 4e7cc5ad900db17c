#include "server/index/index_name.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/status_macros.h"

namespace clserve {

absl::Status ValidateIndexName(absl::string_view name) {
  constexpr size_t kMaxLength = 128;
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (!name.empty() && name.size() <= kMaxLength && absl::ascii_isalnum(name[0]) &&
      std::all_of(name.begin(), name.end(), allowed)) {
    return absl::OkStatus();
  }
  return Invalid("the index name is '", absl::CHexEscape(name.substr(0, kMaxLength)),
                 name.size() > kMaxLength ? "..." : "", "'; a name has 1 to ", kMaxLength,
                 " characters from A-Z a-z 0-9 . _ - and starts with a letter or digit");
}

absl::Status AboutIndex(absl::string_view name, const absl::Status& status) {
  if (status.ok() || name.empty()) return status;
  const char* const link = absl::IsDataLoss(status) ? "' has a damaged file: " : "': ";
  return {status.code(), absl::StrCat("index '", name, link, status.message())};
}

}  // namespace clserve
