// Protobuf messages as fuzz inputs.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace clserve::fuzz {

// `bytes` as gRPC may deliver them: in slices of `slice_bytes`.
grpc::ByteBuffer Sliced(absl::string_view bytes, size_t slice_bytes);

// The wire form of `message` after it is read from protobuf's text format.
std::string WireOf(const std::string& text, google::protobuf::Message& message);

// Sets, adds or clears one field, at any depth, with a liking for the edges of each range. Small
// tensors then get as much data as their shapes ask for.
void MutateField(google::protobuf::Message& message, uint32_t seed);

}  // namespace clserve::fuzz
