#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/ops/knn/stored_rows.h"

namespace clserve::knn {

// The points that a Searcher is asked about, for the length of one search. Their rows are on the
// device, or else are fetched or streamed from where they are stored.
class Points {
 public:
  using Visit = absl::FunctionRef<absl::Status(int64_t first_row, const Rows& piece)>;

  // For rows that are on the device. ForEachPiece takes `piece_rows` at a time; by default, all.
  explicit Points(Rows rows, std::optional<int64_t> piece_rows = {})
      : space_(rows.space),
        count_(rows.count),
        piece_rows_(piece_rows.value_or(rows.count)),
        on_device_(std::move(rows)) {}
  // For rows that are not on the device. They are streamed `piece_rows` at a time, or twice as many
  // if the job can get `doubling_bytes` beyond its plan. With 0 it does not try.
  Points(const StoredRows& rows, int64_t piece_rows, size_t doubling_bytes)
      : space_(rows.space),
        count_(rows.count),
        piece_rows_(piece_rows),
        doubling_bytes_(doubling_bytes),
        stored_(rows) {}

  const Space& space() const { return space_; }
  int64_t count() const { return count_; }
  int64_t piece_rows() const { return piece_rows_; }

  // Exactly one of these is set.
  const std::optional<Rows>& on_device() const { return on_device_; }
  const std::optional<StoredRows>& stored() const { return stored_; }

  // All the rows on the device, which are copied there for the caller if need be.
  absl::StatusOr<Rows> All(CommandQueue& queue) const {
    return on_device_ ? *on_device_ : stored_->Load(queue, piece_rows_);
  }

  // Copies `count` pseudo-random rows into the search type, the same ones at every call. No row is
  // repeated until all have been taken.
  absl::StatusOr<Rows> Sample(CommandQueue& queue, int64_t count) const;

  // Brings such a sample to the host. Waits for the queue.
  template <typename Real>
  absl::StatusOr<std::vector<Real>> ReadSample(CommandQueue& queue, int64_t count) const {
    ASSIGN_OR_RETURN(const Rows sample, Sample(queue, count));
    return queue.Fetch<Real>(sample.values, count * space_.d);
  }

  // Visits all the rows in order, each piece in a buffer of its own, and fails on a bad one.
  absl::Status ForEachPiece(CommandQueue& queue, Visit visit) const;

 private:
  Space space_;
  int64_t count_;
  int64_t piece_rows_;
  size_t doubling_bytes_ = 0;
  std::optional<Rows> on_device_;
  std::optional<StoredRows> stored_;
};

// `rows` themselves if they are in the search type, and otherwise a copy that is.
absl::StatusOr<Rows> InSearchType(CommandQueue& queue, const Rows& rows);

}  // namespace clserve::knn
