#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace clserve {

// What a caller may do with named indexes. Everything else is open to every accepted caller.
struct Permissions {
  absl::Status CheckRead(absl::string_view index_name) const;
  absl::Status CheckWrite(absl::string_view index_name) const;

  bool may_write = true;
  std::string prefix;
};

// Bearer tokens. Only their digests are kept, and no message ever contains one. Thread-safe.
class Authenticator {
 public:
  // Accepts everyone.
  Authenticator() = default;
  // From the text of a token file, which must hold at least one token.
  static absl::StatusOr<Authenticator> Parse(absl::string_view text);

  // `header` is the value of `authorization`, or empty. The result lives as long as this.
  absl::StatusOr<const Permissions*> Authenticate(absl::string_view header) const;

 private:
  struct Token {
    std::array<unsigned char, 32> digest;
    Permissions permissions;
  };

  std::vector<Token> tokens_;
  Permissions everyone_;
};

}  // namespace clserve
