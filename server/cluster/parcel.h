// A parcel is a message whose tensors may have any size. It travels as a first message that
// describes them, followed by chunks of their data. See part.proto.
#pragma once

#include <google/protobuf/message.h>

#include <span>
#include <vector>

#include "common/tensor.h"
#include "server/base/budget.h"

namespace clserve {

// Messages this small need no reservation, so a server reads them however full it is of other
// calls.
inline constexpr size_t kRequestChunkBytes = 60 * kKiB;

// The messages of this type that are set anywhere within `message`, in the order of their fields.
// Repeated fields are not looked into.
std::vector<google::protobuf::Message*> FieldsOfType(google::protobuf::Message& message,
                                                     const google::protobuf::Descriptor& type);

// Describes `tensors` in the fields of type Tensor that are set in `message`, and returns the
// chunks of at most `chunk_bytes` to send after it. There are none if the data is small enough to
// go inside.
std::vector<Bytes> PackParcel(google::protobuf::Message& message, std::span<const Tensor> tensors,
                              size_t chunk_bytes);

// Completes the tensors of a first message from the chunks that follow it.
class ParcelReader {
 public:
  // The data that is to come counts against each of `budgets` for as long as the result lives.
  static absl::StatusOr<ParcelReader> Start(google::protobuf::Message& message,
                                            std::span<Budget* const> budgets);

  bool is_complete() const { return next_ == missing_.size(); }
  // Adds the data of one chunk. INVALID_ARGUMENT if that is more than the next tensor lacks.
  absl::Status Append(std::span<const Bytes> pieces);

 private:
  struct Missing {
    std::string* data;
    size_t bytes;
  };

  std::vector<Missing> missing_;
  size_t next_ = 0;
  std::vector<Budget::Lease> leases_;
};

}  // namespace clserve
