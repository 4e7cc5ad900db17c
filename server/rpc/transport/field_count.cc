#include "server/rpc/transport/field_count.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "clserve/v1/labels.pb.h"
#include "common/status_macros.h"
#include "proto/wire_format.h"

namespace clserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

constexpr int64_t kMaxFields = 65536;

// A string's object, its allocation and the pointer to it, and then its end in a Series.
constexpr size_t kBytesOfString = 96;
// A byte of a packed list may be a whole entry, in an array that has grown to twice its size.
constexpr size_t kBytesOfPackedByte = 16;

struct Tally {
  int64_t fields = 0;
  size_t list_bytes = 0;
};

// Whether the field has an entry for each row, or for each element of a tensor.
bool MayBeLong(const FieldDescriptor* field) {
  if (field == nullptr || !field->is_repeated()) return false;
  const Descriptor* owner = field->containing_type();
  if (owner == v1::Tensor::descriptor()) return field->number() != v1::Tensor::kShapeFieldNumber;
  return owner == v1::Series::descriptor() || owner == v1::Ids::descriptor() ||
         field->name() == "string_ids";
}

// The memory for one occurrence of such a field, with `length` bytes on the wire. Packed numbers
// have room for an array that has grown to twice its size, and for the tensor that is made of it.
size_t ListBytes(const FieldDescriptor& field, size_t length) {
  if (!field.is_packable()) return kBytesOfString + length;
  return length * (field.type() == FieldDescriptor::TYPE_UINT32 ? kBytesOfPackedByte : 2);
}

// False if the message is malformed or its fields pass the limit. No message type of the API
// contains itself, which bounds the recursion.
bool CountFields(google::protobuf::io::CodedInputStream& input, const Descriptor& type,
                 Tally& tally) {
  int64_t& count = tally.fields;
  const FieldDescriptor* field = nullptr;
  bool is_long = false;
  while (const uint32_t tag = input.ReadTag()) {
    if (field == nullptr || field->number() != static_cast<int>(FieldNumberOf(tag))) {
      field = type.FindFieldByNumber(FieldNumberOf(tag));
      is_long = MayBeLong(field);
    }
    if (!is_long && ++count > kMaxFields) return false;
    if (WireTypeOf(tag) != WireType::kLengthDelimited) {
      if (is_long) tally.list_bytes += kBytesOfString;
      if (!SkipFieldValue(input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = input.PushLimit(length);
      if (!CountFields(input, *field->message_type(), tally)) return false;
      input.PopLimit(outer);
      continue;
    }
    if (is_long) {
      tally.list_bytes += ListBytes(*field, length);
    } else if (field != nullptr && field->is_packable() &&
               field->type() != FieldDescriptor::TYPE_DOUBLE) {
      count += length;
    }
    if (count > kMaxFields || !input.Skip(length)) return false;
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::StatusOr<size_t> CheckFieldCount(grpc::ByteBuffer& buffer, const Descriptor& type) {
  if (buffer.Length() <= kMaxFields) return 0;
  grpc::ProtoBufferReader reader(&buffer);
  google::protobuf::io::CodedInputStream input(&reader);
  Tally tally;
  if (CountFields(input, type, tally)) return tally.list_bytes;
  if (tally.fields <= kMaxFields) return Invalid("the request is not a well-formed ", type.name());
  return Invalid(
      "the ", type.name(), " has more than ", kMaxFields,
      " fields and list entries; only tensor data, edges, ids and attributes may be large");
}

}  // namespace clserve
