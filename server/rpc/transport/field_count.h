#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/statusor.h"

namespace clserve {

// Two bytes on the wire can parse into a hundred in memory. This refuses, before it is parsed, a
// large message made of many small fields and list entries. Tensor data and edges count once. Ids,
// attributes and plain numbers may have any number of entries, and the result is the memory that
// those will take beyond their bytes on the wire.
absl::StatusOr<size_t> CheckFieldCount(grpc::ByteBuffer& buffer,
                                       const google::protobuf::Descriptor& type);

}  // namespace clserve
