#include "server/cluster/peer.h"

#include <grpcpp/create_channel.h>

#include "grpc/health/v1/health.pb.h"
#include "proto/chunk.h"
#include "proto/wire.h"
#include "server/base/clock.h"
#include "server/base/log.h"
#include "server/base/refusal.h"
#include "server/cluster/parcel.h"

namespace clserve {
namespace {

using grpc::health::v1::HealthCheckResponse;
using Stream = grpc::GenericClientAsyncReaderWriter;

// A server that takes longer than this over a connection, a ping or a health check is down.
constexpr int kPatienceMs = 3000;
// A call in progress pings after this much silence.
constexpr int kPingPeerAfterMs = 2000;
constexpr int kFirstReconnectMs = 100;
constexpr int kLongestReconnectMs = 1000;
// The tag and the length of a chunk's data.
constexpr size_t kChunkFramingBytes = 8;
// The server that asked for a result reads it whatever else it is doing, so its chunks may be
// large.
constexpr size_t kResultChunkBytes = kMiB;

std::shared_ptr<grpc::Channel> Connect(const std::string& address, const PeerSecurity& security) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingPeerAfterMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPatienceMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Despite its name, this is the time that one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kPatienceMs);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kFirstReconnectMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestReconnectMs);
  if (!security.certificate_name.empty()) {
    arguments.SetSslTargetNameOverride(security.certificate_name);
  }
  const char* scheme = address.starts_with('[') ? "ipv6:" : "ipv4:";
  return grpc::CreateCustomChannel(scheme + address, security.credentials, arguments);
}

// A response, with the memory that its tensors count against.
struct Received {
  group::PartResponse message;
  std::optional<ParcelReader> reader;
};

absl::Status DecodeNextMessage(grpc::ByteBuffer& buffer, Received& received, Budget& budget) {
  if (received.reader) {
    group::Chunk chunk;
    ASSIGN_OR_RETURN(const std::vector<Bytes> pieces, DecodeChunk(buffer, chunk));
    return received.reader->Append(pieces);
  }
  RETURN_IF_ERROR(ParseMessage(buffer, received.message));
  ASSIGN_OR_RETURN(received.reader, ParcelReader::Start(received.message, std::array{&budget}));
  return absl::OkStatus();
}

// A write fails only if the call has ended, and then its status says why.
Task<> Send(Stream& stream, const group::PartRequest& request, std::span<const Bytes> chunks) {
  const group::Chunk empty;
  for (size_t i = 0; i <= chunks.size(); ++i) {
    const grpc::ByteBuffer buffer =
        i == 0 ? SerializeMessage(request) : EncodeChunk(empty, chunks[i - 1]);
    grpc::WriteOptions options;
    if (i == chunks.size()) options.set_last_message();
    Signal<bool> ended;
    stream.Write(buffer, options, &ended);
    const bool written = co_await ended;
    if (!written) break;
  }
  co_return absl::OkStatus();
}

Task<> ReceiveAll(Stream& stream, Received& received, Budget& budget) {
  while (true) {
    grpc::ByteBuffer buffer;
    Signal<bool> ended;
    stream.Read(&buffer, &ended);
    const bool has_message = co_await ended;
    if (!has_message) co_return absl::OkStatus();
    CO_RETURN_IF_ERROR(DecodeNextMessage(buffer, received, budget));
  }
}

absl::StatusOr<PartResult> DecodePartResult(const std::shared_ptr<Received>& received) {
  if (!received->reader || !received->reader->is_complete()) {
    return absl::InternalError("its reply ended early");
  }
  group::PartResponse& message = received->message;
  const auto tensor = [&](v1::Tensor& field) {
    // ParcelReader has checked it.
    return Tensor{*DecodeSpec(field, ""),
                  Bytes(received, field.mutable_data()->data(), field.data().size())};
  };
  PartResult result{.report = {static_cast<Algorithm>(message.algorithm()),
                               message.rescanned_queries(), message.parts()}};
  if (message.has_counts()) result.counts = tensor(*message.mutable_counts());
  if (message.has_numbers()) result.numbers = tensor(*message.mutable_numbers());
  if (message.has_sums()) result.sums = tensor(*message.mutable_sums());
  return result;
}

}  // namespace

std::vector<Bytes> EncodePartResult(const PartResult& result, group::PartResponse& response) {
  response.set_algorithm(static_cast<v1::Algorithm>(result.report.algorithm));
  response.set_rescanned_queries(result.report.rescanned_queries);
  response.set_parts(result.report.parts);
  std::vector<Tensor> tensors;
  for (const std::optional<Tensor>& tensor : {result.counts, result.numbers, result.sums}) {
    if (tensor) tensors.push_back(*tensor);
  }
  // PackParcel fills in the fields that are present.
  if (result.counts) response.mutable_counts();
  if (result.numbers) response.mutable_numbers();
  if (result.sums) response.mutable_sums();
  return PackParcel(response, tensors, kResultChunkBytes);
}

Peer::Peer(std::string address, const PeerSecurity& security)
    : address_(std::move(address)), stub_(Connect(address_, security)) {}

void Peer::RecordHealth(const absl::Status& status) {
  if (is_up_.exchange(status.ok()) == status.ok()) return;
  if (status.ok()) {
    Log(LogLevel::kInfo, "peer_up", {{"address", address_}});
  } else {
    Log(LogLevel::kWarning, "peer_down", {{"address", address_}, {"error", status.message()}});
  }
}

Task<> Peer::CheckHealth(grpc::CompletionQueue& queue) {
  if (is_being_checked_.exchange(true)) co_return absl::OkStatus();
  grpc::ClientContext context;
  const std::chrono::milliseconds patience(is_up() ? kPatienceMs : kLongestReconnectMs);
  context.set_deadline(std::chrono::system_clock::now() + patience);
  // A channel reconnects only while a call waits on it, so the check of a peer that is down waits.
  // That of a peer that is up fails at once, with an error that says why.
  context.set_wait_for_ready(!is_up());
  const grpc::health::v1::HealthCheckRequest request;
  const auto call = stub_.PrepareUnaryCall(&context, "/grpc.health.v1.Health/Check",
                                           SerializeMessage(request), &queue);
  grpc::ByteBuffer buffer;
  grpc::Status ended;
  Signal<bool> finished;
  call->StartCall();
  call->Finish(&buffer, &ended, &finished);
  co_await finished;
  HealthCheckResponse response;
  absl::Status status = ended.ok() ? ParseMessage(buffer, response) : FromGrpc(ended);
  if (status.ok() && response.status() != HealthCheckResponse::SERVING) {
    status = absl::UnavailableError("it is not serving");
  }
  RecordHealth(status);
  is_being_checked_ = false;
  co_return status;
}

Task<absl::StatusOr<PartResult>> Peer::SearchPart(grpc::CompletionQueue& queue,
                                                  grpc::ClientContext& context,
                                                  const group::PartRequest& request,
                                                  std::span<const Bytes> chunks, Budget& budget) {
  const Clock::time_point start = Clock::now();
  const size_t chunk_bytes = chunks.empty() ? 0 : kRequestChunkBytes + kChunkFramingBytes;
  context.AddMetadata(kMessageBytesKey,
                      absl::StrCat(std::max(request.ByteSizeLong(), chunk_bytes)));
  // The headers then go with the first message, and StartCall has no outcome of its own.
  context.set_initial_metadata_corked(true);
  const auto received = std::make_shared<Received>();
  const std::unique_ptr<Stream> stream = stub_.PrepareCall(&context, kSearchPartPath, &queue);
  stream->StartCall(nullptr);
  absl::Status own = co_await Send(*stream, request, chunks);
  if (own.ok()) own = co_await ReceiveAll(*stream, *received, budget);
  if (!own.ok()) context.TryCancel();
  grpc::Status ended;
  Signal<bool> finished;
  stream->Finish(&ended, &finished);
  co_await finished;
  ++counters_.parts;
  counters_.seconds += SecondsSince(start);

  CO_RETURN_IF_ERROR(own);
  if (ended.ok()) co_return DecodePartResult(received);
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto retry = trailers.find(kRetryKey);
  if (retry != trailers.end() && retry->second == kRetryLater) {
    co_return Busy("the server at ", address_, ", which has a share of the index, is busy");
  }
  if (ended.error_code() == grpc::StatusCode::UNAVAILABLE) RecordHealth(FromGrpc(ended));
  co_return FromGrpc(ended);
}

}  // namespace clserve
