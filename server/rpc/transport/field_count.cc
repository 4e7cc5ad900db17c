#include "server/rpc/transport/field_count.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "common/status_macros.h"
#include "proto/wire_format.h"

namespace clserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

constexpr int64_t kMaxFields = 65536;

// False if the message is malformed or `count` passes the limit. No message type of the API
// contains itself, which bounds the recursion.
bool CountFields(google::protobuf::io::CodedInputStream& input, const Descriptor& type,
                 int64_t& count) {
  while (const uint32_t tag = input.ReadTag()) {
    if (++count > kMaxFields) return false;
    if (WireTypeOf(tag) != WireType::kLengthDelimited) {
      if (!SkipFieldValue(input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(FieldNumberOf(tag));
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = input.PushLimit(length);
      if (!CountFields(input, *field->message_type(), count)) return false;
      input.PopLimit(outer);
      continue;
    }
    if (field != nullptr && field->is_packable() && field->type() != FieldDescriptor::TYPE_DOUBLE) {
      count += length;
    }
    if (count > kMaxFields || !input.Skip(length)) return false;
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::Status CheckFieldCount(grpc::ByteBuffer& buffer, const Descriptor& type) {
  if (buffer.Length() <= kMaxFields) return absl::OkStatus();
  grpc::ProtoBufferReader reader(&buffer);
  google::protobuf::io::CodedInputStream input(&reader);
  int64_t count = 0;
  if (CountFields(input, type, count)) return absl::OkStatus();
  if (count <= kMaxFields) return Invalid("the request is not a well-formed ", type.name());
  return Invalid("the ", type.name(), " has more than ", kMaxFields,
                 " fields and list entries; only tensor data and edges may be large");
}

}  // namespace clserve
