#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace clserve {

// A call as the relay holds it. Messages are serialised.
struct RelayedCall {
  // Such as "Histogram".
  std::string method;
  std::string peer;
  // From the metadata; -1 if it is not there.
  int64_t announced_bytes = -1;
  std::vector<std::string> requests;
  std::vector<std::string> responses;
};

struct RelayOptions {
  // Successive calls go to these in turn, as they do behind a proxy.
  std::vector<std::string> servers;
  // Called from several threads, before and after the server has the call. Either may block, change
  // the call, or end it with an error.
  std::function<absl::Status(RelayedCall&)> before;
  std::function<absl::Status(RelayedCall&)> after;
};

// A gRPC proxy on loopback, through which a test watches a real server or makes it misbehave.
class Relay {
 public:
  explicit Relay(RelayOptions options);
  ~Relay();

  std::string address() const;

 private:
  class Proxy;
  std::unique_ptr<Proxy> proxy_;
};

// Changes the first response, which is a `Message`.
template <typename Message>
void EditResponse(RelayedCall& call, const std::function<void(Message&)>& edit) {
  Message message;
  message.ParseFromString(call.responses.at(0));
  edit(message);
  call.responses[0] = message.SerializeAsString();
}

}  // namespace clserve
