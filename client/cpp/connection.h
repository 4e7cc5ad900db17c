#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/deadline.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
class Status;
}  // namespace grpc

namespace clserve::client_internal {

using Message = google::protobuf::MessageLite;

// Gives the next message of a stream, or nothing after the last. An error cancels the call.
using MessageSource = std::function<absl::StatusOr<std::optional<grpc::ByteBuffer>>()>;

// An UNAVAILABLE has one of these payloads if the server refused the call, because it is busy or
// because it is starting, draining or broken. With neither, the call was lost on its way.
inline constexpr char kBusyMark[] = "clserve/try-later";
inline constexpr char kNotServingMark[] = "clserve/try-elsewhere";

// A gRPC channel whose sockets no other shares, with its credentials. Thread-safe; copies share it.
class Connection {
 public:
  // Balances over all addresses of `options.server`.
  static absl::StatusOr<Connection> Create(const ClientOptions& options);

  // A new connection with the same credentials, to an address that `peer` below gave.
  Connection To(const std::string& address) const;

  // `peer`, if given, gets the address that answered.
  absl::Status Call(const char* method, const Message& request, Message& response,
                    Deadline deadline, std::string* peer = nullptr) const;

  // Whether a source of messages gives each at once, or may keep the call waiting for any time.
  enum class Pace { kPrompt, kMayPause };

  // Sends `first` and then the messages of `rest`, each of which has up to `chunk_bytes` of data.
  // Empty messages fill the pauses of a source that may make any.
  absl::Status Send(const char* method, const grpc::ByteBuffer& first, const MessageSource& rest,
                    Pace pace, size_t chunk_bytes, Message& response, Deadline deadline,
                    std::string* peer = nullptr) const;

  // Passes each response to `on_message`, which may stop the call with an error.
  absl::Status ReceiveEach(const char* method, const Message& request,
                           const std::function<absl::Status(grpc::ByteBuffer&)>& on_message,
                           Deadline deadline) const;
  // Passes the data of each response to `on_data`, which may stop the call with an error. The
  // other fields pass through `response`.
  absl::Status Receive(const char* method, const Message& request, Message& response,
                       const std::function<absl::Status(const Bytes&)>& on_data,
                       Deadline deadline) const;

  bool connected() const;
  // Whether any call has ever reached a server this way.
  bool has_answered() const { return *has_answered_; }

  // Waits before retry number `retry`, counted from 0, but only until a lost connection is back.
  // False if the deadline passed.
  bool BackOff(int retry, Deadline deadline) const;

 private:
  Connection() = default;

  void Open(const std::string& target);
  void Prepare(grpc::ClientContext& context, size_t message_bytes, Deadline deadline) const;
  absl::Status OutcomeOf(const grpc::Status& ended, const grpc::ClientContext& context) const;

  std::string server_;
  std::string authorization_;
  std::chrono::milliseconds keepalive_{};
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::shared_ptr<grpc::Channel> channel_;
  std::shared_ptr<std::atomic<bool>> has_answered_;
};

}  // namespace clserve::client_internal
