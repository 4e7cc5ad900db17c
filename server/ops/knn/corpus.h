// The rows that a k-NN search, a radius search or a count of pairs is asked about.
#pragma once

#include "server/labels/row_filter.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot);

// Finds the live rows of `snapshot` that `filter` keeps. For large segments it leaves the filter
// pending, if the device can apply it. A slow filter ends tiles as it goes, so that other jobs run
// and cancellation is noticed.
absl::StatusOr<Scope> ScopeOf(CommandQueue& queue, const Snapshot& snapshot,
                              const RowFilter& filter);

// An index, or points that are an operation's first input, together with a filter on the rows. The
// rows that the filter keeps may also serve as the queries, and are then called "own rows". Copies
// are cheap.
class Corpus {
 public:
  // These refuse what is wrong from types, shapes and options alone.
  static absl::StatusOr<Corpus> OfIndex(SnapshotPtr snapshot, FilterTerms filter = {});
  static absl::StatusOr<Corpus> OfPoints(const TensorSpec& points, const IndexOptions& options,
                                         std::vector<std::string> columns = {},
                                         FilterTerms filter = {});

  // Chooses the own rows: up to `count` of the eligible rows, after skipping `first` of them. This
  // evaluates the filter, so it may take long.
  absl::Status ChooseOwnRows(int64_t first, int64_t count, Budget& budget);

  bool is_index() const { return spec_.lifetime == Lifetime::kIndex; }
  // For points, its one segment has no data, and serves only for planning.
  const SnapshotPtr& snapshot() const { return snapshot_; }
  // Describes all the live rows together, as if they were one segment.
  const SegmentSpec& spec() const { return spec_; }
  const RowFilter& filter() const { return *filter_; }

  // The int64 positions of the own rows. Empty if the caller gives the queries.
  const std::optional<Tensor>& own_positions() const { return own_positions_; }
  // The number of eligible rows that the own rows were chosen from.
  int64_t own_total() const { return own_total_; }
  TensorSpec OwnRowsSpec() const {
    return {spec_.given, {own_positions_->spec.shape[0], spec_.space.columns}};
  }
  // The type and shape of the queries: the own rows' if some were chosen, and otherwise `given`.
  TensorSpec QueriesSpecOr(const TensorSpec& given) const {
    return own_positions_ ? OwnRowsSpec() : given;
  }

  // The snapshot that one run of an operation searches. For points, it makes a segment of
  // `inputs[0]` with this `lifetime`.
  SnapshotPtr Open(std::span<const ValuePtr> inputs, Lifetime lifetime) const;
  // The eligible rows of a snapshot that Open returned.
  absl::StatusOr<Scope> ScopeOn(CommandQueue& queue, const Snapshot& opened) const;

 private:
  Corpus(SnapshotPtr snapshot, const SegmentSpec& spec, RowFilter filter)
      : snapshot_(std::move(snapshot)),
        spec_(spec),
        filter_(std::make_shared<const RowFilter>(std::move(filter))) {}

  SnapshotPtr snapshot_;
  SegmentSpec spec_;
  std::shared_ptr<const RowFilter> filter_;
  // ChooseOwnRows keeps its scope here, so that the filter is evaluated only once.
  std::optional<Scope> scope_;
  std::optional<Tensor> own_positions_;
  int64_t own_total_ = 0;
};

// Refuses points whose values are all so small that their squares would vanish. Every row must have
// been checked on a device before this.
absl::Status CheckNotAllTiny(const Snapshot& snapshot);

// RESOURCE_EXHAUSTED if the kernels that compare positions cannot hold them in 32 bits.
absl::Status CheckPositionsFit(const Corpus& corpus);

}  // namespace clserve::knn
