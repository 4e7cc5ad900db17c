#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "client/cpp/session.h"
#include "clserve/v1/index.pb.h"

namespace clserve::client_internal {

// Makes the server apply a change once, however often it is tried: every try has the same id.
class Change {
 public:
  Change(Session& session, std::string name, std::optional<uint64_t> if_generation);

  // The `name` and the `change` of a request.
  template <typename Request>
  void Encode(Request& request) const {
    request.set_name(name_);
    EncodeChange(*request.mutable_change());
  }

  // Lets the client's later reads see the change.
  void RecordGeneration(uint64_t generation) const {
    session_.generations().Note(name_, generation, generation_before_);
  }

 private:
  // The wall clock, unlike the steady one, counts the time that a machine was suspended.
  using Clock = std::chrono::system_clock;

  void EncodeChange(v1::Change& message) const;

  Session& session_;
  const std::string name_;
  const std::optional<uint64_t> if_generation_;
  const uint64_t generation_before_;
  const Clock::time_point first_try_ = Clock::now();
  std::string request_id_;
};

}  // namespace clserve::client_internal
