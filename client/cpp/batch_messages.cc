#include "client/cpp/batch_messages.h"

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
  const RowLabels& labels = messages.labels_;
  size_t& longest = messages.longest_row_of_first_batch_;
  for (int64_t row = 0; row < labels.rows(); ++row) {
    longest = std::max(longest, labels.MessageBytes(row, 1));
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
  RETURN_IF_ERROR(
      (RowLabels{batch.string_ids, batch.attributes}.Check(points.shape[0], name + ".")));
  if (batches_read_ == 0) return absl::OkStatus();
  if (TensorSpec{points.dtype, {0, points.shape[1]}, points.fraction_bits} != spec_) {
    return Invalid(name, " is ", points.ToString(),
                   ", unlike the first; all must have one type and one number of dimensions");
  }
  if (batch.ids.has_value() != has_ids_ || batch.string_ids.has_value() != has_string_ids_) {
    return Invalid("only one of ", name, " and the first has ids of a kind; all must, or none");
  }
  return absl::OkStatus();
}

absl::Status BatchMessages::ReadBatch() {
  // The last batch goes first, so that only one is in memory at a time.
  points_left_ = ids_left_ = {};
  labels_ = {};
  labels_sent_ = 0;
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
  has_string_ids_ = batch->string_ids.has_value();
  labels_ = {batch->string_ids, batch->attributes};
  if (labels_.empty()) rows_without_labels_ += batch->points.spec.shape[0];
  has_labels_ |= labels_.rows() > 0;
  return absl::OkStatus();
}

bool BatchMessages::HasMoreOfBatch() const {
  return points_left_.size() + ids_left_.size() > 0 || labels_sent_ < labels_.rows() ||
         (has_labels_ && rows_without_labels_ > 0);
}

grpc::ByteBuffer BatchMessages::EncodeNext(size_t chunk_bytes) {
  v1::UploadRequest request;
  if (points_left_.size() + ids_left_.size() > 0) {
    const Bytes points = Bytes::Own(TakeFront(points_left_, chunk_bytes));
    // Whole ids fill the room that the batch's last points leave.
    const size_t room = chunk_bytes - points.size();
    request.set_ids(TakeFront(ids_left_, room - room % sizeof(int64_t)));
    return EncodeChunk(request, points);
  }
  v1::UploadLabels& labels = *request.mutable_labels();
  if (rows_without_labels_ > 0) {
    labels.set_rows(std::exchange(rows_without_labels_, 0));
  } else {
    labels.set_rows(labels_.RowsWithin(labels_sent_, chunk_bytes));
    labels_.Encode(labels_sent_, labels.rows(), labels);
    labels_sent_ += labels.rows();
  }
  return SerializeMessage(request);
}

absl::StatusOr<std::optional<grpc::ByteBuffer>> BatchMessages::Next(size_t chunk_bytes) {
  if (next_kept_ < kept_.size()) return kept_[next_kept_++];
  while (!source_ended_ && !HasMoreOfBatch()) {
    if (absl::Status status = ReadBatch(); !status.ok()) {
      can_restart_ = false;
      return status;
    }
  }
  if (source_ended_) return std::nullopt;

  grpc::ByteBuffer message = EncodeNext(chunk_bytes);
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
