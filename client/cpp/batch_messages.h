#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <optional>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/row_labels.h"

namespace clserve::client_internal {

// Turns the batches of a source into the messages that follow the header of an open-ended upload.
//
// A source gives each batch only once. So the first messages are kept, and an upload that fails
// early, as one that the server refuses does, can start again.
class BatchMessages {
 public:
  // Reads the first batch. `source` must outlive the result.
  static absl::StatusOr<BatchMessages> Start(const BatchSource& source);

  // The type of the points, with the shape [0, d].
  const TensorSpec& spec() const { return spec_; }

  // The most that the labels of one of its rows take in a message.
  size_t longest_row_of_first_batch() const { return longest_row_of_first_batch_; }

  // The next message, with at most `chunk_bytes` of points and ids, or of labels unless those are
  // of one row. Nothing after the last.
  absl::StatusOr<std::optional<grpc::ByteBuffer>> Next(size_t chunk_bytes);

  // False once a message has been forgotten, or the source has failed.
  bool can_restart() const { return can_restart_; }
  // Makes Next give the first message again.
  void Restart() { next_kept_ = 0; }

 private:
  explicit BatchMessages(const BatchSource& source) : source_(source) {}

  absl::Status ReadBatch();
  absl::Status CheckBatch(const RowBatch& batch) const;
  bool HasMoreOfBatch() const;
  grpc::ByteBuffer EncodeNext(size_t chunk_bytes);

  const BatchSource& source_;
  TensorSpec spec_;
  bool has_ids_ = false;
  bool has_string_ids_ = false;
  size_t longest_row_of_first_batch_ = 0;
  int64_t batches_read_ = 0;
  bool source_ended_ = false;
  // What is not yet in a message, of the last batch that was read.
  Bytes points_left_;
  Bytes ids_left_;
  RowLabels labels_;
  int64_t labels_sent_ = 0;
  // Once any row has labels, the messages of labels must cover every row, even those with none.
  bool has_labels_ = false;
  int64_t rows_without_labels_ = 0;

  std::vector<grpc::ByteBuffer> kept_;
  size_t next_kept_ = 0;
  size_t total_bytes_ = 0;
  bool can_restart_ = true;
};

}  // namespace clserve::client_internal
