#include "server/rpc/transport/authenticator.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "proto/wire.h"
#include "server/base/id_issuer.h"
#include "server/index/index_name.h"

namespace clserve {
namespace {

std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(absl::string_view token) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

}  // namespace

absl::Status Permissions::CheckRead(absl::string_view index_name) const {
  if (absl::StartsWith(index_name, prefix)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("the index name is ", QuoteForMessage(index_name),
                                                  "; this token's must start with '", prefix, "'"));
}

absl::Status Permissions::CheckWrite(absl::string_view index_name) const {
  if (may_write) return CheckRead(index_name);
  return absl::PermissionDeniedError(
      "this token may only read; making, changing or deleting a named index needs a write token");
}

absl::StatusOr<Authenticator> Authenticator::Parse(absl::string_view text) {
  Authenticator authenticator;
  int line_number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++line_number;
    const std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].front() == '#') continue;
    const auto refuse = [&](const char* reason) {
      return Invalid("line ", line_number, " of the token file: ", reason);
    };
    if (words.size() > 3 || (words.size() > 1 && words[1] != "read" && words[1] != "write")) {
      return refuse("write TOKEN, or TOKEN read|write, or TOKEN read|write PREFIX");
    }
    if (!std::all_of(words[0].begin(), words[0].end(), absl::ascii_isgraph)) {
      return refuse("a token must be printable ASCII");
    }
    if (words.size() > 2 && !ValidateIndexName(words[2]).ok()) {
      return refuse("the prefix must be the start of an index name");
    }
    const auto digest = DigestOf(words[0]);
    if (std::any_of(authenticator.tokens_.begin(), authenticator.tokens_.end(),
                    [&](const Token& token) { return token.digest == digest; })) {
      return refuse("an earlier line has the same token");
    }
    authenticator.tokens_.push_back({digest,
                                     {.may_write = words.size() < 2 || words[1] == "write",
                                      .prefix = std::string(words.size() > 2 ? words[2] : "")}});
  }
  if (authenticator.tokens_.empty()) return Invalid("the token file holds no token");
  return authenticator;
}

void Authenticator::LimitEachToken(const Account::Limits& limits) {
  if (tokens_.size() < 2) return;
  for (Token& token : tokens_) token.permissions.account = std::make_shared<Account>(limits);
}

absl::StatusOr<const Permissions*> Authenticator::Authenticate(absl::string_view header) const {
  if (tokens_.empty()) return &everyone_;
  if (!absl::StartsWithIgnoreCase(header, kBearerPrefix)) {
    return absl::UnauthenticatedError("this server needs 'authorization: Bearer TOKEN'");
  }
  // Digests have one length, and every one is compared whole, so the time says nothing of a token.
  const auto digest = DigestOf(header.substr(std::strlen(kBearerPrefix)));
  const Permissions* found = nullptr;
  for (const Token& token : tokens_) {
    if (CRYPTO_memcmp(token.digest.data(), digest.data(), digest.size()) == 0) {
      found = &token.permissions;
    }
  }
  if (found == nullptr) return absl::UnauthenticatedError("the token is not one of this server's");
  return found;
}

}  // namespace clserve
