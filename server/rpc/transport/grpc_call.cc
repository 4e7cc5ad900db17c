#include "server/rpc/transport/grpc_call.h"

#include "absl/strings/numbers.h"
#include "proto/chunk.h"
#include "proto/wire.h"
#include "server/base/id_issuer.h"
#include "server/base/refusal.h"
#include "server/rpc/transport/field_count.h"

namespace clserve {
namespace {

// A stream may idle between messages, so it cannot hold a turn. It is taken to send what a stock
// gRPC client would accept, and a larger message is counted once it is here.
constexpr size_t kExpectedChunkBytes = 4 * kMiB;
constexpr size_t kMaxHealthRequestBytes = kKiB;
// Parsing more than this would hold up the threads that poll the network.
constexpr size_t kParseInPlaceBytes = 16 * kMiB;
// A message that is parsed stands in memory twice.
constexpr size_t kCopiesWhileParsing = 2;
// Clients refuse more than 8 KiB of metadata, and a byte may take three there.
constexpr size_t kMaxStatusMessage = 2000;

}  // namespace

GrpcCall::GrpcCall(MessageMemory& memory, ThreadPool& pool)
    : memory_(memory), pool_(pool), announced_bytes_(kMaxHealthRequestBytes) {}

Task<> GrpcCall::Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) {
  Signal<bool> started;
  context_.AsyncNotifyWhenDone(&done_);
  service.RequestCall(&context_, &stream_, &queue, &queue, &started);
  const bool ok = co_await started;
  co_return ok ? absl::OkStatus() : absl::CancelledError();
}

absl::string_view GrpcCall::Header(const char* key) const {
  const auto found = context_.client_metadata().find(key);
  if (found == context_.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status GrpcCall::Admit(const Permissions& permissions) {
  permissions_ = &permissions;
  announced_bytes_.reset();
  const absl::string_view announced = Header(kMessageBytesKey);
  if (announced.empty()) return absl::OkStatus();
  if (!absl::SimpleAtoi(announced, &announced_bytes_.emplace())) {
    return Invalid(kMessageBytesKey, " is ", QuoteForMessage(announced),
                   "; it must be a number of bytes");
  }
  return memory_.CheckSize("the request", *announced_bytes_);
}

absl::Status GrpcCall::Interrupt() const {
  if (std::chrono::system_clock::now() >= context_.deadline()) {
    return absl::DeadlineExceededError("the call's deadline has passed");
  }
  return done_.is_set() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

Task<> GrpcCall::Transfer(Signal<bool>& ended) {
  transfer_start_ = Clock::now();
  const bool ok = co_await ended;
  transfer_start_ = Clock::time_point::max();
  co_return ok ? absl::OkStatus() : absl::CancelledError("the client has gone");
}

void GrpcCall::CancelIfStalled(Duration timeout) {
  const Clock::time_point start = transfer_start_;
  if (start != Clock::time_point::max() && Clock::now() - start > timeout) context_.TryCancel();
}

Task<absl::StatusOr<bool>> GrpcCall::Receive(grpc::ByteBuffer& buffer,
                                             std::optional<size_t> expected_bytes) {
  MessageMemory::Turn turn(nullptr, nullptr);
  if (!expected_bytes) {
    CO_ASSIGN_OR_RETURN(turn, co_await memory_.AwaitTurn());
  } else if (request_memory_.bytes() == 0) {
    CO_ASSIGN_OR_RETURN(request_memory_, memory_.Reserve(kCopiesWhileParsing * *expected_bytes));
  }
  Signal<bool> ended;
  stream_.Read(&buffer, &ended);
  const absl::Status read = co_await Transfer(ended);
  if (!read.ok()) {
    CO_RETURN_IF_ERROR(Interrupt());
    co_return false;
  }

  const size_t bytes = buffer.Length();
  received_bytes_ += bytes;
  if (announced_bytes_ && bytes > *announced_bytes_) {
    co_return Invalid("the request has ", bytes, " bytes, but ", kMessageBytesKey, " allows ",
                      *announced_bytes_);
  }
  CO_RETURN_IF_ERROR(memory_.CheckSize("the request", bytes));
  if (kCopiesWhileParsing * bytes > request_memory_.bytes()) {
    request_memory_.ShrinkTo(0);
    CO_ASSIGN_OR_RETURN(request_memory_, memory_.Reserve(kCopiesWhileParsing * bytes));
  }
  co_return true;
}

Task<> GrpcCall::Read(Message& request) {
  grpc::ByteBuffer buffer;
  CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(buffer, announced_bytes_));
  if (!received) co_return Invalid("the call ended without a request message");
  const size_t bytes = buffer.Length();
  if (bytes > kParseInPlaceBytes) co_await ResumeOn(pool_);
  CO_RETURN_IF_ERROR(CheckFieldCount(buffer, *request.GetDescriptor()));
  CO_RETURN_IF_ERROR(ParseMessage(buffer, request));
  request_memory_.ShrinkTo(bytes);
  co_return absl::OkStatus();
}

Task<absl::StatusOr<bool>> GrpcCall::ReadNext(Message& request, std::vector<Bytes>& data) {
  data.clear();
  grpc::ByteBuffer buffer;
  const std::optional<size_t> expected_bytes = announced_bytes_.value_or(kExpectedChunkBytes);
  CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(buffer, expected_bytes));
  if (!received) co_return false;
  CO_RETURN_IF_ERROR(CheckFieldCount(buffer, *request.GetDescriptor()));
  request.Clear();
  CO_ASSIGN_OR_RETURN(data, DecodeChunk(buffer, request));
  co_return true;
}

absl::Status GrpcCall::ReserveReply(size_t message_bytes, size_t memory_bytes) {
  RETURN_IF_ERROR(memory_.CheckSize("the reply", message_bytes));
  ASSIGN_OR_RETURN(reply_memory_, memory_.Reserve(memory_bytes));
  return absl::OkStatus();
}

Task<> GrpcCall::Write(const Message& response, Bytes data) {
  const grpc::ByteBuffer buffer =
      data.size() == 0 ? SerializeMessage(response) : EncodeChunk(response, data);
  sent_bytes_ += buffer.Length();
  Signal<bool> ended;
  stream_.Write(buffer, &ended);
  co_return co_await Transfer(ended);
}

Task<> GrpcCall::Reply(const Message& response) {
  CO_RETURN_IF_ERROR(Interrupt());
  const grpc::ByteBuffer buffer = SerializeMessage(response);
  sent_bytes_ += buffer.Length();
  Signal<bool> ended;
  finished_ = true;
  stream_.WriteAndFinish(buffer, grpc::WriteOptions(), grpc::Status::OK, &ended);
  co_return co_await Transfer(ended);
}

Task<> GrpcCall::End(absl::Status status) {
  if (!finished_) {
    if (status.GetPayload(kBusyPayload)) context_.AddTrailingMetadata(kRetryKey, kRetryLater);
    if (status.GetPayload(kNotServingPayload)) {
      context_.AddTrailingMetadata(kRetryKey, kRetryElsewhere);
    }
    if (status.message().size() > kMaxStatusMessage) {
      status = absl::Status(status.code(),
                            absl::StrCat(status.message().substr(0, kMaxStatusMessage), "..."));
    }
    Signal<bool> ended;
    stream_.Finish(ToGrpc(status), &ended);
    (co_await Transfer(ended)).IgnoreError();
  }
  co_await done_;
  co_return absl::OkStatus();
}

CallRecord GrpcCall::record() const {
  return {.received_bytes = received_bytes_,
          .sent_bytes = sent_bytes_,
          .execution = execution_ ? &*execution_ : nullptr};
}

}  // namespace clserve
