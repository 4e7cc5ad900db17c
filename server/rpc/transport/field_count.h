#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"

namespace clserve {

// Two bytes on the wire can parse into a hundred in memory. This refuses, before it is parsed, a
// large message made of many small fields and list entries. Tensor data and edges count once.
absl::Status CheckFieldCount(grpc::ByteBuffer& buffer, const google::protobuf::Descriptor& type);

}  // namespace clserve
