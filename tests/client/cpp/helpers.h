#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "client/cpp/client.h"
#include "clserve/v1/compute.pb.h"
#include "tests/client/common_server.h"
#include "tests/client/relay/relay.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve {

inline Client ClientOf(const std::string& server, int retries = 5) {
  return Client::Create({.server = server, .retries = retries}).value();
}

inline Tensor RandomBytes(size_t size) {
  Random random(size);
  return RandomBits(random, {DataType::kUint8, {static_cast<int64_t>(size)}});
}

// Slices all of `input`, so that the result is the input again.
inline testing::AssertionResult Echoes(const Client& client, const Input& input,
                                       const Tensor& expected, const CallOptions& call = {}) {
  const auto result = client.Slice(input, {}, call);
  if (!result.ok()) return testing::AssertionFailure() << result.status();
  return SameTensor(result->output.tensor(), expected);
}

inline bool Eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 6000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

// A relay that remembers the calls that were answered.
class Recorder {
 public:
  // A `distant` server names no socket for shared memory.
  explicit Recorder(std::vector<std::string> servers, bool distant = false)
      : relay_({.servers = std::move(servers), .after = [this, distant](RelayedCall& call) {
                  if (distant && call.method == "GetServerInfo") {
                    EditResponse<v1::GetServerInfoResponse>(
                        call, [](auto& info) { info.clear_shm_socket(); });
                  }
                  const std::lock_guard lock(mutex_);
                  calls_.push_back(call);
                  return absl::OkStatus();
                }}) {}

  std::string address() const { return relay_.address(); }

  std::vector<RelayedCall> Calls(const std::string& method) {
    const std::lock_guard lock(mutex_);
    std::vector<RelayedCall> calls = calls_;
    std::erase_if(calls, [&](const RelayedCall& call) { return call.method != method; });
    return calls;
  }

  v1::SliceRequest LastSlice() {
    v1::SliceRequest request;
    request.ParseFromString(Calls("Slice").back().requests[0]);
    return request;
  }

 private:
  std::mutex mutex_;
  std::vector<RelayedCall> calls_;
  Relay relay_;
};

}  // namespace clserve
