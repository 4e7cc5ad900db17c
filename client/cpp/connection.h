// Blocking gRPC calls, which do their network work on the caller's thread.
#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/deadline.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
}  // namespace grpc

namespace clserve::client_internal {

using Message = google::protobuf::MessageLite;

// A channel whose sockets no other shares. Thread-safe; copies share it.
class Connection {
 public:
  // Balances over all addresses of `options.server`.
  static absl::StatusOr<Connection> Create(const ClientOptions& options);

  // A new connection with the same credentials, to an address that `peer` below gave.
  Connection To(const std::string& address) const;

  // `peer`, if given, gets the address that answered.
  absl::Status Call(const char* method, const Message& request, Message& response,
                    Deadline deadline, std::string* peer = nullptr) const;

  // Sends `first` and then `data`, in messages of `chunk_bytes`. `on_sent` hears of each, and may
  // stop the call with an error.
  absl::Status Send(const char* method, const Message& first, const Bytes& data, size_t chunk_bytes,
                    const std::function<absl::Status(size_t)>& on_sent, Message& response,
                    Deadline deadline, std::string* peer = nullptr) const;

  // Passes the data of each response to `on_data`, which may stop the call with an error. The
  // other fields pass through `response`.
  absl::Status Receive(const char* method, const Message& request, Message& response,
                       const std::function<absl::Status(const Bytes&)>& on_data,
                       Deadline deadline) const;

  bool connected() const;

  // Waits before retry number `retry`, counted from 0, but only until a lost connection is back.
  // False if the deadline passed.
  bool BackOff(int retry, Deadline deadline) const;

 private:
  Connection() = default;

  void Open(const std::string& target, const std::string& authority);
  void Prepare(grpc::ClientContext& context, size_t message_bytes, Deadline deadline) const;
  absl::Status Explain(absl::Status status) const;

  std::string server_;
  std::string authorization_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace clserve::client_internal
