// gRPC calls of raw messages, which block and do their network work on the caller's thread.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <memory>

namespace clserve::client_internal {

// Sends one message and waits for one.
//
// A core that sleeps is slow to wake. So on a machine with cores to spare, a call that is alone in
// the process, and whose thread's last call took under a millisecond, polls for that long before it
// sleeps.
grpc::Status UnaryCall(const std::shared_ptr<grpc::Channel>& channel, const char* method,
                       grpc::ClientContext& context, const grpc::ByteBuffer& request,
                       grpc::ByteBuffer& response);

// A call with any number of messages each way. It must start with a write, and `context` must
// outlive it. Reads and writes return false once the call has ended, and Finish then says why.
class StreamingCall {
 public:
  StreamingCall(const std::shared_ptr<grpc::Channel>& channel, const char* method,
                grpc::ClientContext& context);
  // Cancels a call that has not finished, so that the server cannot take it for a complete one.
  ~StreamingCall();

  bool Write(const grpc::ByteBuffer& message, grpc::WriteOptions options = {});
  // Tells the server that it has every message.
  bool WritesDone();
  bool Read(grpc::ByteBuffer& message);
  // Waits for the end of the call, and drops the messages that are still to come.
  grpc::Status Finish();

 private:
  grpc::ClientContext& context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  bool finished_ = false;
};

}  // namespace clserve::client_internal
