#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/account.h"

namespace clserve {

// What a caller may do with named indexes, and how much of the server it may hold.
struct Permissions {
  absl::Status CheckRead(absl::string_view index_name) const;
  absl::Status CheckWrite(absl::string_view index_name) const;

  bool may_write = true;
  std::string prefix;
  // Handles share ownership of the account, since they may outlive the authenticator.
  std::shared_ptr<Account> account = std::make_shared<Account>();
};

// Bearer tokens. Only their digests are kept, and no message ever contains one. Thread-safe.
class Authenticator {
 public:
  // Accepts everyone.
  Authenticator() = default;
  // From the text of a token file, which must hold at least one token.
  static absl::StatusOr<Authenticator> Parse(absl::string_view text);

  // Limits each token's account, if there are several tokens. Call it before any other use.
  void LimitEachToken(const Account::Limits& limits);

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
