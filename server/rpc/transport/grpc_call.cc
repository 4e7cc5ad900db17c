#include "server/rpc/transport/grpc_call.h"

#include <grpcpp/client_context.h>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "proto/chunk.h"
#include "proto/wire.h"
#include "server/base/id_issuer.h"
#include "server/base/refusal.h"
#include "server/rpc/transport/field_count.h"

namespace clserve {
namespace {

// A stream may idle between messages, so it cannot hold a permit. It is taken to send what a stock
// gRPC client would accept, and a larger message is counted as it arrives.
constexpr size_t kExpectedChunkBytes = 4 * kMiB;
constexpr size_t kMaxHealthRequestBytes = kKiB;
// Parsing more than this would hold up the threads that poll the network.
constexpr size_t kParseInPlaceBytes = 16 * kMiB;
// A message that is parsed stands in memory twice.
constexpr size_t kCopiesWhileParsing = 2;
// Clients refuse more than 8 KiB of metadata, and a byte may take three there.
constexpr size_t kMaxStatusMessage = 2000;
// A cancelled call ends at once, unless gRPC is stuck in a write to a client that has stopped
// reading.
constexpr std::chrono::seconds kLongestCancellation(1);
// The most metadata that gRPC accepts with a call.
constexpr size_t kMaxMetadataBytes = 8 * kKiB;

// No less than a message takes on the wire, in the frames of HTTP/2 and the records of TLS.
size_t WithFraming(size_t message_bytes) { return message_bytes + message_bytes / 16 + 256; }

const Permissions& AnonymousPermissions() {
  static const Permissions* const permissions = new Permissions{.may_write = false};
  return *permissions;
}

}  // namespace

GrpcCall::GrpcCall(const Shared& shared)
    : shared_(shared),
      permissions_(&AnonymousPermissions()),
      announced_bytes_(kMaxHealthRequestBytes) {}

GrpcCall::~GrpcCall() {
  if (connection_ == nullptr) return;
  if (more_to_read_) connection_->Consume(WithFraming(shared_.memory.window_bytes()));
  connection_->EndCall();
}

Task<> GrpcCall::Accept(grpc::AsyncGenericService& service) {
  Signal<bool> started;
  context_.AsyncNotifyWhenDone(&done_);
  service.RequestCall(&context_, &stream_, &shared_.queue, &shared_.queue, &started);
  const bool ok = co_await started;
  if (!ok) co_return absl::CancelledError();
  connection_ = shared_.connections.Find(context_.peer());
  connection_->BeginCall(Clock::now());
  connection_->Consume(kMaxMetadataBytes);
  co_return absl::OkStatus();
}

absl::string_view GrpcCall::Header(const char* key) const {
  const auto found = context_.client_metadata().find(key);
  if (found == context_.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status GrpcCall::SetCaller(const Permissions& permissions, bool small_request) {
  small_request_ = small_request;
  permissions_ = &permissions;
  announced_bytes_.reset();
  const absl::string_view announced = Header(kMessageBytesKey);
  if (announced.empty()) return absl::OkStatus();
  if (!absl::SimpleAtoi(announced, &announced_bytes_.emplace())) {
    return Invalid(kMessageBytesKey, " is ", QuoteForMessage(announced),
                   "; it must be a number of bytes");
  }
  return shared_.memory.CheckSize("the request", *announced_bytes_);
}

absl::Status GrpcCall::Interrupt() const {
  if (std::chrono::system_clock::now() >= context_.deadline()) {
    return absl::DeadlineExceededError("the call's deadline has passed");
  }
  return done_.is_set() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

std::unique_ptr<grpc::ClientContext> GrpcCall::NewContextOnBehalf() const {
  auto context = grpc::ClientContext::FromServerContext(context_);
  for (const char* key : {kAuthorizationKey, kTraceparentKey, kRequestIdKey}) {
    const absl::string_view value = Header(key);
    // gRPC aborts the process if it is asked to send any other character.
    if (!value.empty() && absl::c_all_of(value, absl::ascii_isprint)) {
      context->AddMetadata(key, std::string(value));
    }
  }
  return context;
}

Task<> GrpcCall::Transfer(Signal<bool>& ended) {
  transfer_start_ = Clock::now();
  const bool ok = co_await ended;
  transfer_start_ = Clock::time_point::max();
  co_return ok ? absl::OkStatus() : absl::CancelledError("the client has gone");
}

bool GrpcCall::CancelIfStalled(Duration timeout) {
  const Clock::time_point start = transfer_start_;
  if (start == Clock::time_point::max()) return false;
  const Clock::time_point now = Clock::now();
  if (cancelled_at_) {
    if (now - std::max(start, *cancelled_at_) > kLongestCancellation) connection_->Close();
    return false;
  }
  if (now - start <= timeout) return false;
  cancelled_at_ = now;
  context_.TryCancel();
  return true;
}

bool GrpcCall::OutlivesConnection() const {
  return connection_->closed() && transfer_start_.load() != Clock::time_point::max();
}

absl::Status GrpcCall::CheckRequestSize(size_t bytes) const {
  if (announced_bytes_ && bytes > *announced_bytes_) {
    return Invalid("the request has ", bytes, " bytes, but ", kMessageBytesKey, " allows ",
                   *announced_bytes_);
  }
  return shared_.memory.CheckSize("the request", bytes);
}

absl::Status GrpcCall::ReserveRequest(size_t bytes) {
  if (bytes <= request_memory_.bytes()) return absl::OkStatus();
  request_memory_.ShrinkTo(0);
  ASSIGN_OR_RETURN(request_memory_, shared_.memory.Reserve(bytes, *permissions_->account));
  return absl::OkStatus();
}

void GrpcCall::RefuseRead(ReadMonitor::Reason reason) {
  if (reason == ReadMonitor::Reason::kNoMemory) {
    read_refusal_ = Busy("the server ran out of memory for messages while this one arrived");
  } else if (announced_bytes_) {
    read_refusal_ = Invalid("the request has more bytes than ", kMessageBytesKey,
                            " allows, which is ", *announced_bytes_);
  } else {
    read_refusal_ = shared_.memory.TooLarge("the request has passed the limit,");
  }
  SendStatus(read_refusal_);
}

Task<absl::StatusOr<bool>> GrpcCall::Receive(grpc::ByteBuffer& buffer, bool is_chunk) {
  MessageMemory& memory = shared_.memory;
  ReadMonitor::Read read{.connection = connection_,
                         .account = *permissions_->account,
                         .max_bytes = announced_bytes_.value_or(memory.max_message_bytes()),
                         .reservation = request_memory_,
                         .refuse = [this](ReadMonitor::Reason reason) { RefuseRead(reason); }};
  if (announced_bytes_ || is_chunk) {
    read.covered_bytes = announced_bytes_.value_or(kExpectedChunkBytes);
    read.keeps_reservation = is_chunk && read.covered_bytes <= kExpectedChunkBytes &&
                             received_bytes_ > MessageMemory::kUncountedBytes;
    CO_RETURN_IF_ERROR(ReserveRequest(kCopiesWhileParsing * read.covered_bytes));
  } else if (!small_request_) {
    read.covered_bytes = read.max_bytes;
    CO_ASSIGN_OR_RETURN(read.permit, co_await memory.AwaitPermit(read.account));
  }

  Signal<bool> ended;
  shared_.reads.Add(read);
  stream_.Read(&buffer, &ended);
  const absl::Status transferred = co_await Transfer(ended);
  const absl::Status interrupted = transferred.ok() ? absl::OkStatus() : Interrupt();
  // A message that broke off may have had any size.
  connection_->Consume(WithFraming(interrupted.ok() ? buffer.Length() : read.max_bytes));
  shared_.reads.Remove(read);
  CO_RETURN_IF_ERROR(read_refusal_);
  CO_RETURN_IF_ERROR(interrupted);
  more_to_read_ = is_chunk && transferred.ok();
  if (!transferred.ok()) {
    request_memory_.ShrinkTo(received_bytes_);
    co_return false;
  }

  const size_t bytes = buffer.Length();
  received_bytes_ += bytes;
  CO_RETURN_IF_ERROR(CheckRequestSize(bytes));
  CO_RETURN_IF_ERROR(ReserveRequest(kCopiesWhileParsing * bytes));
  co_return true;
}

Task<> GrpcCall::Read(Message& request) {
  grpc::ByteBuffer buffer;
  CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(buffer, /*is_chunk=*/false));
  if (!received) co_return Invalid("the call ended without a request message");
  const size_t bytes = buffer.Length();
  if (bytes > kParseInPlaceBytes) co_await ResumeOn(shared_.pool);
  CO_ASSIGN_OR_RETURN(const size_t list_bytes, CheckFieldCount(buffer, *request.GetDescriptor()));
  CO_RETURN_IF_ERROR(ReserveRequest(kCopiesWhileParsing * bytes + list_bytes));
  CO_RETURN_IF_ERROR(ParseMessage(buffer, request));
  request_memory_.ShrinkTo(bytes + list_bytes);
  co_return absl::OkStatus();
}

Task<absl::StatusOr<bool>> GrpcCall::ReadNext(Message& request, std::vector<Bytes>& data) {
  data.clear();
  grpc::ByteBuffer buffer;
  CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(buffer, /*is_chunk=*/true));
  if (!received) co_return false;
  CO_ASSIGN_OR_RETURN(const size_t list_bytes, CheckFieldCount(buffer, *request.GetDescriptor()));
  CO_RETURN_IF_ERROR(ReserveRequest(kCopiesWhileParsing * buffer.Length() + list_bytes));
  request.Clear();
  CO_ASSIGN_OR_RETURN(data, DecodeChunk(buffer, request));
  co_return true;
}

Task<> GrpcCall::ConfirmEndOfStream() {
  // A stream that broke off is closed in both directions, so nothing can be sent on it.
  Signal<bool> ended;
  stream_.SendInitialMetadata(&ended);
  co_return co_await Transfer(ended);
}

absl::Status GrpcCall::ReserveReply(size_t message_bytes, size_t memory_bytes) {
  RETURN_IF_ERROR(shared_.memory.CheckSize("the reply", message_bytes));
  // Holding the old reservation beside the new one could keep even a lone call from ever fitting.
  reply_memory_.ShrinkTo(0);
  ASSIGN_OR_RETURN(reply_memory_, shared_.memory.Reserve(memory_bytes, *permissions_->account,
                                                         request_memory_.bytes()));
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
  replied_ = true;
  stream_.WriteAndFinish(buffer, grpc::WriteOptions(), grpc::Status::OK, &ended);
  co_return co_await Transfer(ended);
}

void GrpcCall::SendStatus(absl::Status status) {
  if (status.GetPayload(kBusyPayload)) context_.AddTrailingMetadata(kRetryKey, kRetryLater);
  if (status.GetPayload(kNotServingPayload))
    context_.AddTrailingMetadata(kRetryKey, kRetryElsewhere);
  if (status.message().size() > kMaxStatusMessage) {
    status = absl::Status(status.code(),
                          absl::StrCat(status.message().substr(0, kMaxStatusMessage), "..."));
  }
  stream_.Finish(ToGrpc(status), &status_sent_);
}

Task<> GrpcCall::End(absl::Status status) {
  if (!replied_) {
    if (read_refusal_.ok()) SendStatus(std::move(status));
    (co_await Transfer(status_sent_)).IgnoreError();
  }
  transfer_start_ = Clock::now();
  co_await done_;
  co_return absl::OkStatus();
}

CallRecord GrpcCall::record() const {
  return {.received_bytes = received_bytes_,
          .sent_bytes = sent_bytes_,
          .execution = execution_ ? &*execution_ : nullptr};
}

}  // namespace clserve
