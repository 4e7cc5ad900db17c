// The parts of protobuf's encoding that reading a message field by field needs. They are fixed by
// the format; protobuf's own helpers for them are internal.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>

namespace clserve {

enum class WireType : uint32_t {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5
};

constexpr uint32_t MakeTag(int field_number, WireType type) {
  return static_cast<uint32_t>(field_number) << 3 | static_cast<uint32_t>(type);
}
constexpr int FieldNumberOf(uint32_t tag) { return static_cast<int>(tag >> 3); }
constexpr WireType WireTypeOf(uint32_t tag) { return static_cast<WireType>(tag & 7); }

// Moves past the value of the field whose `tag` was just read. False if it is malformed or a group.
inline bool SkipFieldValue(google::protobuf::io::CodedInputStream& input, uint32_t tag) {
  uint64_t varint = 0;
  int length = 0;
  switch (WireTypeOf(tag)) {
    case WireType::kVarint:
      return input.ReadVarint64(&varint);
    case WireType::kFixed64:
      return input.Skip(8);
    case WireType::kLengthDelimited:
      return input.ReadVarintSizeAsInt(&length) && input.Skip(length);
    case WireType::kFixed32:
      return input.Skip(4);
    case WireType::kStartGroup:
    case WireType::kEndGroup:
      break;
  }
  return false;
}

}  // namespace clserve
