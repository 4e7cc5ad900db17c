#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace clserve {

// Makes the ids of handles and regions: "@", the server's id, ":" and 128 random bits. They cannot
// be guessed, and the "@" keeps them apart from index names.
class IdIssuer {
 public:
  IdIssuer();

  static bool LooksLikeId(absl::string_view text) { return !text.empty() && text.front() == '@'; }
  // `text` with "..." for the secret of each id in it, even of one that is mistyped or cut short.
  static std::string HideSecrets(absl::string_view text);

  const std::string& server_id() const { return server_id_; }
  std::string NewId() const;

  // The error for an id that is not live: FAILED_PRECONDITION if another server made it, else
  // NOT_FOUND. `noun` is "handle" or "region".
  absl::Status Unknown(absl::string_view noun, absl::string_view id) const;

 private:
  const std::string server_id_;
};

// A client's text, quoted, escaped and shortened for an error message.
std::string QuoteForMessage(absl::string_view text);

}  // namespace clserve
