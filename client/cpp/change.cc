#include "client/cpp/change.h"

#include <random>

#include "absl/strings/str_cat.h"

namespace clserve::client_internal {

Change::Change(Session& session, std::string name, std::optional<uint64_t> if_generation)
    : session_(session),
      name_(std::move(name)),
      if_generation_(if_generation),
      generation_before_(session.generations().MinGeneration(name_)) {
  std::random_device entropy;
  for (int word = 0; word < 4; ++word) {
    absl::StrAppend(&request_id_, absl::Hex(entropy(), absl::kZeroPad8));
  }
}

void Change::EncodeChange(v1::Change& message) const {
  message.set_request_id(request_id_);
  message.set_age_seconds(std::max(Seconds(Clock::now() - first_try_).count(), 0.0));
  if (if_generation_) message.set_if_generation(*if_generation_);
}

}  // namespace clserve::client_internal
