// The messages of Upload and Download, whose `bytes data = 15` goes around protobuf's copies.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace clserve {

// `message` with `data` as its field 15. The result borrows `data` and keeps its owner alive.
grpc::ByteBuffer EncodeChunk(const google::protobuf::MessageLite& message, const Bytes& data);

// Parses all but field 15 into `message`, and returns the pieces of that field in order, none of
// them empty. They are read-only and outlive `buffer`. INVALID_ARGUMENT if it is malformed.
absl::StatusOr<std::vector<Bytes>> DecodeChunk(grpc::ByteBuffer& buffer,
                                               google::protobuf::MessageLite& message);

}  // namespace clserve
