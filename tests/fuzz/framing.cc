// The code that walks protobuf's wire format itself, against protobuf's own parser.
#include "clserve/v1/compute.pb.h"
#include "proto/chunk.h"
#include "proto/wire.h"
#include "server/rpc/transport/field_count.h"
#include "tests/fuzz/messages.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

void FuzzChunk(absl::string_view input) {
  v1::UploadRequest expected;
  const bool well_formed = expected.ParseFromArray(input.data(), static_cast<int>(input.size()));
  for (const size_t slice_bytes : {size_t{3}, size_t{40}, kMiB}) {
    v1::UploadRequest message;
    grpc::ByteBuffer buffer = Sliced(input, slice_bytes);
    const absl::StatusOr<std::vector<Bytes>> pieces = DecodeChunk(buffer, message);
    RequireClearVerdict(pieces.status());
    Require(pieces.ok() || !well_formed, "what protobuf accepts is accepted");
    if (!pieces.ok()) continue;
    buffer.Clear();
    std::string data;
    for (const Bytes& piece : *pieces) absl::StrAppend(&data, piece.view());
    buffer = EncodeChunk(message, Bytes::Own(data));
    Require(ParseMessage(buffer, message).ok(), "protobuf accepts what is encoded");
    Require(!well_formed || message.SerializeAsString() == expected.SerializeAsString(),
            "the fields and the data are those that protobuf finds");
  }
}

Seeds ChunkSeeds() {
  v1::UploadRequest message;
  const std::string data = WireOf("data: 'more than one slice of the smallest sizes has'", message);
  return {data, data + WireOf("header { dtype: 1 shape: 4 } data: 'last'", message),
          WireOf("stripe { handle: '@a' offset: 1 size: 2 }", message)};
}

// Only large messages are counted, so the input goes after one large field.
void FuzzFieldCount(absl::string_view input) {
  constexpr size_t kLimit = 65536;
  v1::RunRequest request;
  request.set_device(std::string(kLimit, ' '));
  const std::string padding = request.SerializeAsString();
  const auto check = [](const std::string& wire) {
    grpc::ByteBuffer buffer = Sliced(wire, 16 * kKiB + 1);
    return CheckFieldCount(buffer, *v1::RunRequest::descriptor()).status();
  };
  RequireClearVerdict(check(absl::StrCat(padding, input)));
  if (!request.ParseFromArray(input.data(), static_cast<int>(input.size()))) return;
  request.DiscardUnknownFields();
  Require(check(padding + request.SerializeAsString()).ok(),
          "a message with few fields, as protobuf writes it, is accepted");
}

Seeds FieldCountSeeds() {
  v1::RunRequest message;
  return {
      WireOf("steps { histogram { input { tensor { dtype: 1 shape: [1, 2] data: 'ab' } } "
             "edges { values: [0, 1] } per_axis: 0 } } steps { multiply { scale: 2 } } "
             "return_steps: [0, 1] keep: true",
             message)};
}

}  // namespace

std::vector<Target> FramingTargets() {
  return {{"chunk", FuzzChunk, ChunkSeeds}, {"field_count", FuzzFieldCount, FieldCountSeeds}};
}

}  // namespace clserve::fuzz
