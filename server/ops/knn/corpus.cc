#include "server/ops/knn/corpus.h"

#include "server/opencl/device.h"
#include "server/ops/knn/segments/positions.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/validate.h"
#include "server/ops/primitives/host_tensor.h"

namespace clserve::knn {
namespace {

// The host tests fewer rows than this sooner than a device can report on them.
constexpr int64_t kLeastRowsFilteredOnDevice = 1 << 14;
// Each partition remembers the texts of many such filters.
constexpr size_t kMostPendingWhereBytes = 16 * kKiB;

absl::StatusOr<Scope> EvaluateScope(const Snapshot& snapshot, const RowFilter& filter,
                                    bool leaves_pending, Budget& budget,
                                    absl::FunctionRef<absl::Status()> interrupt) {
  Scope scope{.is_filtered = !filter.keeps_all(), .is_repeatable = !filter.has_ids()};
  const auto is_whole = [](const LiveSegment& part) { return part.live.is_all(); };
  if (filter.keeps_all() && std::ranges::all_of(snapshot.segments, is_whole)) return scope;
  const bool may_leave =
      leaves_pending && filter.condition() && filter.where().size() <= kMostPendingWhereBytes;
  for (const LiveSegment& part : snapshot.segments) {
    if (may_leave && part.live.size() >= kLeastRowsFilteredOnDevice) {
      RowSet by_ids = filter.ApplyIds(RowSet::All(part.live.size()), *part.labels, budget);
      scope.segments.push_back({{std::move(by_ids), &filter}, part.live});
      continue;
    }
    ASSIGN_OR_RETURN(RowSet matching, filter.RowsOf(*part.labels, budget, interrupt));
    scope.segments.push_back({{std::move(matching)}, part.live});
  }
  return scope;
}

SnapshotPtr SnapshotOfPoints(IndexInfo info, const SegmentSpec& spec, const ValuePtr& points) {
  const auto labels = std::make_shared<const Labels>(RowLabels{spec.count});
  const LiveSegment segment{std::make_shared<Segment>(spec, points, labels), points, labels,
                            RowSet::All(spec.count)};
  return std::make_shared<const Snapshot>(Snapshot{std::move(info), {segment}});
}

}  // namespace

std::vector<SegmentPtr> SegmentsOf(const Snapshot& snapshot) {
  std::vector<SegmentPtr> segments;
  segments.reserve(snapshot.segments.size());
  for (const LiveSegment& part : snapshot.segments) segments.push_back(part.segment);
  return segments;
}

absl::StatusOr<Scope> ScopeOf(CommandQueue& queue, const Snapshot& snapshot,
                              const RowFilter& filter) {
  return EvaluateScope(snapshot, filter, /*leaves_pending=*/true, queue.device().host_budget(),
                       EndingTiles(queue));
}

absl::StatusOr<Corpus> Corpus::OfIndex(SnapshotPtr snapshot, FilterTerms filter) {
  const IndexInfo& info = snapshot->info;
  ASSIGN_OR_RETURN(const SegmentSpec spec, CheckPoints(info.points, std::nullopt, info.options));
  ASSIGN_OR_RETURN(RowFilter checked, RowFilter::Make(std::move(filter), info));
  return Corpus(std::move(snapshot), spec, std::move(checked));
}

absl::StatusOr<Corpus> Corpus::OfPoints(const TensorSpec& points, const IndexOptions& options,
                                        std::vector<std::string> columns, FilterTerms filter) {
  if (!filter.where.empty()) {
    return Invalid("filter.where is set beside points, which have no attributes; make an index");
  }
  ASSIGN_OR_RETURN(SegmentSpec spec, CheckPoints(points, std::nullopt, options));
  spec.lifetime = Lifetime::kOnePage;
  RETURN_IF_ERROR(CheckColumns("point_columns", columns, spec.space));
  IndexInfo info{.points = points, .options = options, .columns = std::move(columns)};
  ASSIGN_OR_RETURN(RowFilter checked, RowFilter::Make(std::move(filter), info));
  return Corpus(SnapshotOfPoints(std::move(info), spec, nullptr), spec, std::move(checked));
}

absl::Status Corpus::ChooseOwnRows(int64_t first, int64_t count, Budget& budget) {
  if (first < 0 || count < 0) {
    return Invalid("own_rows has first ", first, " and count ", count, "; both must be 0 or more");
  }
  ASSIGN_OR_RETURN(scope_, EvaluateScope(*snapshot_, *filter_, /*leaves_pending=*/false, budget,
                                         absl::OkStatus));
  std::vector<RowSet> searched;
  for (const LiveSegment& part : snapshot_->segments) {
    const bool is_whole = scope_->segments.empty();
    searched.push_back(is_whole
                           ? part.live
                           : scope_->segments[searched.size()].matching.kept_so_far.And(part.live));
    own_total_ += searched.back().count();
  }
  count = std::min(count, own_total_ - std::min(first, own_total_));
  ASSIGN_OR_RETURN(own_positions_, AllocateTensor({DataType::kInt64, {count}}, budget));
  const std::span<int64_t> positions = own_positions_->As<int64_t>();
  // Where the next eligible row goes in `positions`. It is negative while rows are still skipped.
  int64_t place = -std::min(first, own_total_);
  int64_t first_position = 0;
  for (const RowSet& rows : searched) {
    for (int64_t start = 0; start < rows.size() && place < count; start += RowSet::kPageRows) {
      const int64_t length = std::min(RowSet::kPageRows, rows.size() - start);
      if (const int64_t here = rows.CountIn(start, length); place + here <= 0) {
        place += here;
        continue;
      }
      rows.ForEach(start, length, [&](int64_t row) {
        if (place >= 0 && place < count) positions[place] = first_position + row;
        ++place;
      });
    }
    first_position += rows.size();
  }
  return absl::OkStatus();
}

SnapshotPtr Corpus::Open(std::span<const ValuePtr> inputs, Lifetime lifetime) const {
  if (is_index()) return snapshot_;
  SegmentSpec spec = spec_;
  spec.lifetime = lifetime;
  return SnapshotOfPoints(snapshot_->info, spec, inputs[0]);
}

absl::StatusOr<Scope> Corpus::ScopeOn(CommandQueue& queue, const Snapshot& opened) const {
  return scope_ ? *scope_ : ScopeOf(queue, opened, *filter_);
}

absl::Status CheckNotAllTiny(const Snapshot& snapshot) {
  bool any_nonzero = false;
  for (const LiveSegment& part : snapshot.segments) {
    if (part.segment->sizes().any_sizeable) return absl::OkStatus();
    any_nonzero |= part.segment->sizes().any_nonzero;
  }
  if (!any_nonzero) return absl::OkStatus();
  const Space& space = snapshot.segments[0].segment->spec().space;
  return SquaresGivenValues(space) ? TooSmallToTellApart(space) : absl::OkStatus();
}

absl::Status CheckPositionsFit(const Corpus& corpus) {
  const int64_t rows = PositionCount(*corpus.snapshot());
  if (rows < UINT32_MAX) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "there are ", rows, " rows; only Knn with queries of its own can search 2^32 - 1 or more"));
}

}  // namespace clserve::knn
