#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "server/metrics/metrics.h"
#include "server/rpc/transport/call.h"
#include "server/rpc/transport/read_monitor.h"

namespace clserve {

// Request metadata with which a caller finds its call in the log.
inline constexpr char kTraceparentKey[] = "traceparent";
inline constexpr char kRequestIdKey[] = "x-request-id";

// A Call over gRPC's generic API. Every tag that it gives to gRPC is a Signal<bool>.
class GrpcCall final : public Call {
 public:
  // What all the calls of a server share.
  struct Shared {
    grpc::ServerCompletionQueue& queue;
    MessageMemory& memory;
    ReadMonitor& reads;
    const ConnectionTable& connections;
    ThreadPool& pool;
  };

  explicit GrpcCall(const Shared& shared);
  ~GrpcCall() override;

  // Waits for a client. An error means that the server has shut down, and nothing else may follow.
  Task<> Accept(grpc::AsyncGenericService& service);
  const std::string& method() const { return context_.method(); }
  // Empty if the client sent none.
  absl::string_view Header(const char* key) const;
  std::string peer() const { return context_.peer(); }

  // Says who is calling. Without this, as for health checks, messages must be tiny. With
  // `small_request`, a request of unknown size is read at once, and counted only if it is large.
  absl::Status SetCaller(const Permissions& permissions, bool small_request);
  // Sends `status` unless the call has replied, and waits until gRPC has let go of it.
  Task<> End(absl::Status status);

  // Cancels the call if one message has been on its way for longer than `timeout`, and says whether
  // it just did. If that does not end the call, a later use closes its connection. Any one thread
  // at a time may call this.
  bool CancelIfStalled(Duration timeout);
  // Whether it is still in a transfer although its connection has been closed. Thread-safe.
  bool OutlivesConnection() const;
  // The bytes and the execution so far.
  CallRecord record() const;

  const Permissions& permissions() const override { return *permissions_; }
  absl::Status Interrupt() const override;
  Task<> Read(Message& request) override;
  Task<absl::StatusOr<bool>> ReadNext(Message& request, std::vector<Bytes>& data) override;
  Task<> ConfirmEndOfStream() override;
  absl::Status ReserveReply(size_t message_bytes, size_t memory_bytes) override;
  Task<> Write(const Message& response, Bytes data) override;
  Task<> Reply(const Message& response) override;
  std::unique_ptr<grpc::ClientContext> NewContextOnBehalf() const override;
  grpc::CompletionQueue& completions() const override { return shared_.queue; }
  void Report(const Execution& execution) override { execution_ = execution; }

 private:
  // Reads a message into `buffer`, with memory reserved for it first. False after the last one.
  Task<absl::StatusOr<bool>> Receive(grpc::ByteBuffer& buffer, bool is_chunk);
  // Ends the call while a read is pending. The monitor's thread calls this.
  void RefuseRead(ReadMonitor::Reason reason);
  absl::Status CheckRequestSize(size_t bytes) const;
  absl::Status ReserveRequest(size_t bytes);
  // Starts to send the call's status, and sets `status_sent_` when that ends.
  void SendStatus(absl::Status status);
  // Awaits the outcome of a read or a write.
  Task<> Transfer(Signal<bool>& ended);

  const Shared& shared_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  std::shared_ptr<Connection> connection_;
  // Set before the call has finished only if it was cancelled.
  Signal<bool> done_;
  bool replied_ = false;
  // An error if RefuseRead has sent it.
  absl::Status read_refusal_;
  Signal<bool> status_sent_;
  std::atomic<Clock::time_point> transfer_start_ = Clock::time_point::max();
  std::optional<Clock::time_point> cancelled_at_;

  const Permissions* permissions_;
  std::optional<size_t> announced_bytes_;
  bool small_request_ = false;
  // Whether the client may have sent bytes that the call has not read.
  bool more_to_read_ = true;
  MessageMemory::Reservation request_memory_;
  MessageMemory::Reservation reply_memory_;

  size_t received_bytes_ = 0;
  size_t sent_bytes_ = 0;
  std::optional<Execution> execution_;
};

}  // namespace clserve
