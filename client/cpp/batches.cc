#include "client/cpp/batches.h"

#include "client/cpp/policy.h"
#include "client/cpp/transfer.h"
#include "proto/chunk.h"
#include "proto/wire.h"

namespace clserve::client_internal {
namespace {

// Removes up to `limit` bytes from the start of `left`, and returns a copy of them. gRPC may hold
// on to a message, and the source may fill the same memory with its next batch.
std::string TakeFront(Bytes& left, size_t limit) {
  std::string front(left.view().substr(0, limit));
  left = left.Sub(front.size(), left.size() - front.size());
  return front;
}

}  // namespace

absl::StatusOr<BatchMessages> BatchMessages::Start(const BatchSource& source) {
  if (!source) return Invalid("the source of batches is empty");
  BatchMessages messages(source);
  RETURN_IF_ERROR(messages.ReadBatch());
  if (messages.source_ended_) {
    return Invalid("there are no batches; for an empty index give points of shape [0, d]");
  }
  return messages;
}

absl::Status BatchMessages::CheckBatch(const RowBatch& batch) const {
  const std::string name = absl::StrCat("batch ", batches_read_);
  const TensorSpec& points = batch.points.spec;
  RETURN_IF_ERROR(CheckTensor(batch.points, name + ".points"));
  if (points.rank() != 2) {
    return Invalid(name, " is ", points.ToString(), "; its shape must be [rows, dimensions]");
  }
  if (batch.ids) {
    RETURN_IF_ERROR(CheckTensor(*batch.ids, name + ".ids"));
    const TensorSpec expected{DataType::kInt64, {points.shape[0]}};
    if (batch.ids->spec != expected) {
      return Invalid("the ids of ", name, " are ", batch.ids->spec.ToString(), "; they must be ",
                     expected.ToString(), ", one for each row");
    }
  }
  if (batches_read_ == 0) return absl::OkStatus();
  if (TensorSpec{points.dtype, {0, points.shape[1]}, points.fraction_bits} != spec_) {
    return Invalid(name, " is ", points.ToString(),
                   ", unlike the first; all must have one type and one number of dimensions");
  }
  if (batch.ids.has_value() != has_ids_) {
    return Invalid("only one of ", name, " and the first has ids; all must, or none");
  }
  return absl::OkStatus();
}

absl::Status BatchMessages::ReadBatch() {
  // The last batch goes first, so that only one is in memory at a time.
  points_left_ = ids_left_ = {};
  ASSIGN_OR_RETURN(const std::optional<RowBatch> batch, source_());
  source_ended_ = !batch;
  if (source_ended_) return absl::OkStatus();
  RETURN_IF_ERROR(CheckBatch(*batch));
  ++batches_read_;
  spec_ = batch->points.spec;
  spec_.shape[0] = 0;
  has_ids_ = batch->ids.has_value();
  points_left_ = batch->points.data;
  if (batch->ids) ids_left_ = batch->ids->data;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<grpc::ByteBuffer>> BatchMessages::Next(size_t chunk_bytes) {
  if (next_kept_ < kept_.size()) return kept_[next_kept_++];
  while (!source_ended_ && points_left_.size() + ids_left_.size() == 0) {
    if (absl::Status status = ReadBatch(); !status.ok()) {
      can_restart_ = false;
      return status;
    }
  }
  if (source_ended_) return std::nullopt;

  v1::UploadRequest request;
  const Bytes points = Bytes::Own(TakeFront(points_left_, chunk_bytes));
  // Whole ids fill the room that the batch's last points leave.
  const size_t room = chunk_bytes - points.size();
  request.set_ids(TakeFront(ids_left_, room - room % sizeof(int64_t)));
  grpc::ByteBuffer message = EncodeChunk(request, points);

  total_bytes_ += message.Length();
  can_restart_ = total_bytes_ <= kReplayBytes;
  if (can_restart_) {
    kept_.push_back(message);
  } else {
    kept_.clear();
  }
  next_kept_ = kept_.size();
  return message;
}

}  // namespace clserve::client_internal
