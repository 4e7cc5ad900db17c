#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "server/metrics/metrics.h"
#include "server/rpc/transport/call.h"
#include "server/rpc/transport/message_memory.h"

namespace clserve {

// A Call over gRPC's generic API. Every tag that it gives to gRPC is a Signal<bool>.
class GrpcCall final : public Call {
 public:
  GrpcCall(MessageMemory& memory, ThreadPool& pool);

  // Waits for a client. An error means that the server has shut down, and nothing else may follow.
  Task<> Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue);
  const std::string& method() const { return context_.method(); }
  // Empty if the client sent none.
  absl::string_view Header(const char* key) const;
  std::string peer() const { return context_.peer(); }

  // Lets the handler run. Without this, as for health checks, messages must be tiny and never wait
  // for memory.
  absl::Status Admit(const Permissions& permissions);
  // Sends `status` unless the call has replied, and waits until gRPC has let go of it.
  Task<> End(absl::Status status);

  // Cancels the call if one message has been on its way for longer than `timeout`. Thread-safe.
  void CancelIfStalled(Duration timeout);
  // The bytes and the execution so far.
  CallRecord record() const;

  const Permissions& permissions() const override { return *permissions_; }
  absl::Status Interrupt() const override;
  Task<> Read(Message& request) override;
  Task<absl::StatusOr<bool>> ReadNext(Message& request, std::vector<Bytes>& data) override;
  absl::Status ReserveReply(size_t message_bytes, size_t memory_bytes) override;
  Task<> Write(const Message& response, Bytes data) override;
  Task<> Reply(const Message& response) override;
  void Report(const Execution& execution) override { execution_ = execution; }

 private:
  // Reads a message into `buffer`, with memory reserved first for `expected_bytes` or, if that is
  // empty, for the largest message. False after the last one.
  Task<absl::StatusOr<bool>> Receive(grpc::ByteBuffer& buffer,
                                     std::optional<size_t> expected_bytes);
  // Awaits the outcome of a read or a write.
  Task<> Transfer(Signal<bool>& ended);

  MessageMemory& memory_;
  ThreadPool& pool_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  // Set before the call has finished only if it was cancelled.
  Signal<bool> done_;
  bool finished_ = false;
  std::atomic<Clock::time_point> transfer_start_ = Clock::time_point::max();

  const Permissions* permissions_ = nullptr;
  std::optional<size_t> announced_bytes_;
  Budget::Lease request_memory_;
  Budget::Lease reply_memory_;

  size_t received_bytes_ = 0;
  size_t sent_bytes_ = 0;
  std::optional<Execution> execution_;
};

}  // namespace clserve
