// Errors for a call that is refused before any of its work is done, so that it is always safe to
// send again. The reply tells the client so in its trailing metadata.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace clserve {

// The keys of the payloads that mark such a status.
inline constexpr char kBusyPayload[] = "clserve/busy";
inline constexpr char kNotServingPayload[] = "clserve/not-serving";

// UNAVAILABLE because a limit is reached for the moment. The arguments say which.
template <typename... Parts>
absl::Status Busy(const Parts&... reason) {
  absl::Status status = absl::UnavailableError(absl::StrCat(reason..., "; try again"));
  status.SetPayload(kBusyPayload, absl::Cord());
  return status;
}

// UNAVAILABLE because this server takes no calls at all, though another replica may.
inline absl::Status NotServing(absl::string_view reason) {
  absl::Status status =
      absl::UnavailableError(absl::StrCat(reason, "; try again, or try another replica"));
  status.SetPayload(kNotServingPayload, absl::Cord());
  return status;
}

}  // namespace clserve
