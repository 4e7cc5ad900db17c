#include "proto/chunk.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <optional>

#include "common/status_macros.h"

namespace clserve {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr uint32_t kDataTag =
    WireFormatLite::MakeTag(15, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);

struct FieldRange {
  size_t begin = 0;
  size_t end = 0;
};

// Where the data lies in `buffer`, or nothing if that is malformed. Appends the other fields to
// `rest`. As in protobuf, the last of several data fields counts.
std::optional<FieldRange> SplitFields(grpc::ByteBuffer& buffer, std::string& rest) {
  grpc::ProtoBufferReader reader(&buffer);
  if (!reader.status().ok()) return std::nullopt;
  CodedInputStream in(&reader);
  google::protobuf::io::StringOutputStream rest_stream(&rest);
  CodedOutputStream out(&rest_stream);
  FieldRange data;
  while (const uint32_t tag = in.ReadTag()) {
    if (tag == kDataTag) {
      int size = 0;
      if (!in.ReadVarintSizeAsInt(&size)) return std::nullopt;
      data.begin = in.CurrentPosition();
      data.end = data.begin + size;
      if (data.end > buffer.Length() || !in.Skip(size)) return std::nullopt;
    } else if (!WireFormatLite::SkipField(&in, tag, &out)) {
      return std::nullopt;
    }
  }
  if (!in.ConsumedEntireMessage()) return std::nullopt;
  return data;
}

}  // namespace

grpc::ByteBuffer EncodeChunk(const google::protobuf::MessageLite& message, const Bytes& data) {
  std::string head = message.SerializeAsString();
  if (data.size() == 0) {
    const grpc::Slice slice(head);
    return {&slice, 1};
  }
  {
    google::protobuf::io::StringOutputStream stream(&head);
    CodedOutputStream out(&stream);
    out.WriteTag(kDataTag);
    out.WriteVarint64(data.size());
  }
  const auto release = [](void* borrowed) { delete static_cast<Bytes*>(borrowed); };
  const grpc::Slice slices[] = {grpc::Slice(head),
                                grpc::Slice(data.data(), data.size(), release, new Bytes(data))};
  return {slices, 2};
}

absl::StatusOr<std::vector<Bytes>> DecodeChunk(grpc::ByteBuffer& buffer,
                                               google::protobuf::MessageLite& message) {
  std::string rest;
  const std::optional<FieldRange> data = SplitFields(buffer, rest);
  // A short slice holds its bytes itself, so the pieces point into this vector.
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!data || !message.ParseFromString(rest) || !buffer.Dump(slices.get()).ok()) {
    return Invalid("the message is not a well-formed ", message.GetTypeName());
  }
  std::vector<Bytes> pieces;
  size_t position = 0;
  for (const grpc::Slice& slice : *slices) {
    const size_t begin = std::max(position, data->begin);
    const size_t end = std::min(position + slice.size(), data->end);
    if (begin < end) {
      pieces.emplace_back(slices, const_cast<uint8_t*>(slice.begin()) + (begin - position),
                          end - begin);
    }
    position += slice.size();
  }
  return pieces;
}

}  // namespace clserve
