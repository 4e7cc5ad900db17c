#pragma once

#include "server/labels/row_filter.h"
#include "server/ops/knn/segments/layout.h"
#include "server/ops/knn/segments/sources.h"

namespace clserve::knn {

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot);

// The live rows of `snapshot` that `filter` keeps. It ends a tile whenever that has taken long.
absl::StatusOr<Scope> ScopeOf(CommandQueue& queue, const Snapshot& snapshot,
                              const RowFilter& filter);

// What a question is asked of: an index, or points that are an operation's first input, and the
// rows of them that a filter keeps. Those rows may be the queries too. Copies are cheap.
class Corpus {
 public:
  // These refuse what is wrong from types, shapes and options alone.
  static absl::StatusOr<Corpus> OfIndex(SnapshotPtr snapshot, FilterTerms filter = {});
  static absl::StatusOr<Corpus> OfPoints(const TensorSpec& points, const IndexOptions& options,
                                         std::vector<std::string> columns = {},
                                         FilterTerms filter = {});

  // Makes `count` of the rows that are searched the queries, from the `first` on, or as many as
  // there are. This evaluates the filter, so it may take long.
  absl::Status ChooseOwnRows(int64_t first, int64_t count, Budget& budget);

  bool is_index() const { return spec_.lifetime == Lifetime::kIndex; }
  // For points, its one segment has no data, and serves only for planning.
  const SnapshotPtr& snapshot() const { return snapshot_; }
  // Of all the rows together.
  const SegmentSpec& spec() const { return spec_; }
  const RowFilter& filter() const { return *filter_; }

  // The int64 positions of the rows that are the queries, if they are.
  const std::optional<Tensor>& own_positions() const { return own_positions_; }
  int64_t own_total() const { return own_total_; }
  TensorSpec OwnRowsSpec() const {
    return {spec_.given, {own_positions_->spec.shape[0], spec_.space.columns}};
  }
  // The type and shape of the queries: the own rows' if some were chosen, and otherwise `given`.
  TensorSpec QueriesSpecOr(const TensorSpec& given) const {
    return own_positions_ ? OwnRowsSpec() : given;
  }

  // The snapshot for one run of an operation with these inputs. Points get `lifetime`.
  SnapshotPtr Open(std::span<const ValuePtr> inputs, Lifetime lifetime) const;
  absl::StatusOr<Scope> ScopeOn(CommandQueue& queue, const Snapshot& opened) const;

 private:
  Corpus(SnapshotPtr snapshot, const SegmentSpec& spec, RowFilter filter)
      : snapshot_(std::move(snapshot)),
        spec_(spec),
        filter_(std::make_shared<const RowFilter>(std::move(filter))) {}

  SnapshotPtr snapshot_;
  SegmentSpec spec_;
  std::shared_ptr<const RowFilter> filter_;
  // Set with the own rows, so that the filter is evaluated once.
  std::optional<Scope> scope_;
  std::optional<Tensor> own_positions_;
  int64_t own_total_ = 0;
};

// Refuses points that are all too small to tell apart. Every row must have been read.
absl::Status CheckNotAllTiny(const Snapshot& snapshot);

// RESOURCE_EXHAUSTED if the kernels that compare positions cannot hold them in 32 bits.
absl::Status CheckPositionsFit(const Corpus& corpus);

}  // namespace clserve::knn
