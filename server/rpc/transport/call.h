#pragma once

#include <optional>
#include <vector>

#include "common/bytes.h"
#include "common/execution.h"
#include "server/base/task.h"
#include "server/rpc/transport/authenticator.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace grpc {
class ClientContext;
class CompletionQueue;
}  // namespace grpc

namespace clserve {

using Message = google::protobuf::Message;

// An admitted call, as its handler sees it. One thing is awaited at a time.
class Call {
 public:
  virtual ~Call() = default;

  virtual const Permissions& permissions() const = 0;
  // An error once the call is cancelled or past its deadline. Thread-safe.
  virtual absl::Status Interrupt() const = 0;

  // Reserves memory, then reads the call's only message. The memory is held until the call ends.
  virtual Task<> Read(Message& request) = 0;
  // Reads the next message of a stream, and its `data` into `data`. False after the last.
  virtual Task<absl::StatusOr<bool>> ReadNext(Message& request, std::vector<Bytes>& data) = 0;
  // ReadNext may also give false for a stream that broke off, before Interrupt knows of it. This
  // fails unless the client did end the stream. Call it at most once, before anything is sent.
  virtual Task<> ConfirmEndOfStream() = 0;

  // Reserves `memory_bytes` for building and sending a reply of `message_bytes`, or says why there
  // can be no such reply. This takes the place of the call's earlier reservation for a reply.
  virtual absl::Status ReserveReply(size_t message_bytes, size_t memory_bytes) = 0;
  // Sends a message of a stream. `data` may be empty.
  virtual Task<> Write(const Message& response, Bytes data) = 0;
  // Sends the only message and ends the call. An error means that the client did not get it.
  virtual Task<> Reply(const Message& response) = 0;

  // For a call to another server, with this one's token and deadline. It is cancelled with this
  // one, and must end first. Thread-safe.
  virtual std::unique_ptr<grpc::ClientContext> NewContextOnBehalf() const = 0;
  // The queue for such calls, which the server polls.
  virtual grpc::CompletionQueue& completions() const = 0;

  // For the metrics.
  virtual void Report(const Execution& execution) = 0;
};

}  // namespace clserve
