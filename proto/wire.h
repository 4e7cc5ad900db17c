// Conversions between the wire's messages and the types of common/, for the server and clients.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include "absl/status/statusor.h"
#include "clserve/v1/index.pb.h"
#include "common/execution.h"
#include "common/index_info.h"
#include "common/status_macros.h"
#include "common/tensor.h"

namespace clserve {

// Request metadata: the size of the call's largest message, and "Bearer TOKEN".
inline constexpr char kMessageBytesKey[] = "clserve-message-bytes";
inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr char kBearerPrefix[] = "Bearer ";

// Trailing metadata of an UNAVAILABLE call that the server refused before doing any of its work.
// It has the first value if the server is busy, and the second if it is starting, draining or
// broken. After the second, clients skip their pause: a balancer may send the next try elsewhere.
inline constexpr char kRetryKey[] = "clserve-retry";
inline constexpr char kRetryLater[] = "later";
inline constexpr char kRetryElsewhere[] = "elsewhere";

// INVALID_ARGUMENT unless `buffer` holds such a message.
absl::Status ParseMessage(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message);
// The message must be smaller than 2 GiB.
grpc::ByteBuffer SerializeMessage(const google::protobuf::MessageLite& message);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// For enums whose numbers are those of the wire, from 1 to `last`. 0 gives `unspecified`.
template <class E>
absl::StatusOr<E> DecodeEnum(int wire, E unspecified, E last, absl::string_view field) {
  if (wire < 0 || wire > static_cast<int>(last)) {
    return Invalid(field, " is ", wire, ", an unknown enum value; the known ones end at ",
                   static_cast<int>(last));
  }
  return wire == 0 ? unspecified : static_cast<E>(wire);
}

// The validated spec of any message with `dtype`, `shape` and `fraction_bits`.
template <class M>
absl::StatusOr<TensorSpec> DecodeSpec(const M& message, absl::string_view field) {
  const int dtype = message.dtype();
  if (dtype < v1::DATA_TYPE_UINT8 || dtype > v1::DataType_MAX) {
    return Invalid(field, ".dtype is ", dtype,
                   "; it must be a type from DATA_TYPE_UINT8 (1) to DATA_TYPE_FLOAT64 (11)");
  }
  TensorSpec spec{static_cast<DataType>(dtype),
                  {message.shape().begin(), message.shape().end()},
                  message.fraction_bits()};
  RETURN_IF_ERROR(spec.Validate(field));
  return spec;
}

template <class M>
void EncodeSpec(const TensorSpec& spec, M& message) {
  message.set_dtype(static_cast<v1::DataType>(spec.dtype));
  message.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  message.set_fraction_bits(spec.fraction_bits);
}

// Checks the enums only; the search checks how the options go together.
absl::StatusOr<IndexOptions> DecodeIndexOptions(const v1::IndexOptions& message);
void EncodeIndexOptions(const IndexOptions& options, v1::IndexOptions& message);

absl::StatusOr<IndexInfo> DecodeIndexInfo(const v1::Index& message);
// Leaves `lease_seconds` alone.
void EncodeIndexInfo(const IndexInfo& info, v1::Index& message);

Execution DecodeExecution(const v1::Execution& message);
void EncodeExecution(const Execution& execution, v1::Execution& message);

}  // namespace clserve
