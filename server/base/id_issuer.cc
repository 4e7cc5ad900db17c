#include "server/base/id_issuer.h"

#include <openssl/rand.h>

#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

constexpr int kServerIdBytes = 8;
constexpr int kSecretBytes = 16;

std::string SecretHex(int bytes) {
  std::string random(bytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), bytes) != 1) {
    throw std::runtime_error("OpenSSL has no random numbers");
  }
  return absl::BytesToHexString(random);
}

}  // namespace

IdIssuer::IdIssuer() : server_id_(SecretHex(kServerIdBytes)) {}

std::string IdIssuer::NewId() const {
  return absl::StrCat("@", server_id_, ":", SecretHex(kSecretBytes));
}

std::string IdIssuer::HideSecrets(absl::string_view text) {
  std::string shown;
  // The hexadecimal digits that `shown` ends with.
  int digits = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    shown += text[i];
    if (text[i] == ':' && digits >= 2 * kServerIdBytes) {
      const size_t colon = i;
      while (i + 1 < text.size() && absl::ascii_isalnum(text[i + 1])) ++i;
      if (i > colon) shown += "...";
    }
    digits = absl::ascii_isxdigit(shown.back()) ? digits + 1 : 0;
  }
  return shown;
}

absl::Status IdIssuer::Unknown(absl::string_view noun, absl::string_view id) const {
  const bool well_formed = LooksLikeId(id) && id.find(':') == 1 + server_id_.size();
  if (well_formed && !absl::StartsWith(id.substr(1), server_id_)) {
    return absl::FailedPreconditionError(
        absl::StrCat(noun, " ", QuoteForMessage(id),
                     " is from another server, or from before a restart; this is ", server_id_,
                     ". Call the server that made it directly, or make it again"));
  }
  return absl::NotFoundError(absl::StrCat("there is no ", noun, " ", QuoteForMessage(id),
                                          "; it was released, has expired or never existed"));
}

std::string QuoteForMessage(absl::string_view text) {
  constexpr size_t kShown = 130;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kShown)),
                      text.size() > kShown ? "...'" : "'");
}

}  // namespace clserve
