#include "server/ops/knn/segments/segment_sources.h"

#include "server/opencl/device.h"
#include "server/ops/knn/brute_force/brute_force.h"
#include "server/ops/knn/choice.h"
#include "server/ops/knn/segments/segment.h"
#include "server/ops/knn/segments/selection.h"
#include "server/ops/knn/segments/source_costs.h"

namespace clserve::knn {
namespace {

// A copy that stays must save this share of a search's time, to be worth its room.
constexpr double kLeastSaving = 0.25;
// The waits for loading a partition take about as long as sending this many rows. Sending any at
// all costs as much as the second number of them.
constexpr int64_t kRowsSentWhileLoading = 4096;
constexpr int64_t kRowsToStartSending = 512;

// The sources of one run of a segment's rows.
class SegmentSources {
 public:
  explicit SegmentSources(const SourceRequest& request)
      : queue_(request.queue),
        placed_(request.placed),
        segment_(*placed_.segment),
        spec_(segment_.spec()),
        scope_(request.scope),
        rows_(scope_.RowsOf(placed_.number)),
        demand_(request.demand),
        costs_(queue_.facts(), placed_, demand_),
        visit_(request.visit) {}

  absl::Status VisitPartition(Partition& partition) {
    if (LoadingCanWait(partition)) return VisitWithoutLoading(partition);
    if (rows_ == nullptr) return VisitSelected(partition, nullptr);
    Selection selection(queue_, partition, *rows_, scope_.is_repeatable);
    RETURN_IF_ERROR(VisitSelected(partition, &selection));
    return selection.KeepLiveRows();
  }

  absl::Status VisitStreamed() {
    const int64_t first = placed_.rows.first + placed_.resident_rows;
    const int64_t n = placed_.rows.end() - first;
    const Points rest(segment_.RowsFrom(first, n), layout().piece_rows, layout().doubling_bytes);
    std::optional<RowSet> eligible_rows;
    if (rows_ != nullptr) {
      ASSIGN_OR_RETURN(eligible_rows, EligibleOnHost());
    }
    if (eligible_rows && IsOfIndex()) {
      const Range range{rest, first};
      if (costs_.GatheredSearchSeconds(rest, eligible_rows->CountIn(first, n)) <
          costs_.StreamedSearchSeconds(n)) {
        return VisitFetched(range, *eligible_rows);
      }
    }
    return rest.ForEachPiece(queue_, [&](int64_t skipped, const Rows& rows) {
      const Points piece(rows);
      Range range{piece, first + skipped};
      if (segment_.ids() != nullptr && !scope_.by_position) {
        ASSIGN_OR_RETURN(range.ids, IdsOnDevice(queue_, *segment_.ids(), range.first, rows.count));
      }
      const std::unique_ptr<Searcher> searcher = MakeSearcher(spec_.space, spec_.options, {});
      Source source = SourceOf(range, *searcher);
      source.is_temporary = true;
      if (!eligible_rows) return visit_(source);
      ASSIGN_OR_RETURN(const Eligible eligible,
                       Eligible::OfRows(queue_, *eligible_rows, range.first, rows.count));
      return VisitEligible(source, &eligible);
    });
  }

 private:
  // Consecutive rows of the segment, from `first` on.
  struct Range {
    const Points& points;
    int64_t first;
    // Their ids, if the segment has any and they are on the device.
    Buffer ids = {};
  };

  const SegmentLayout& layout() const { return placed_.layout; }
  // An index's rows were checked when they were written, so ineligible ones can be skipped. Other
  // points must all be read, to be checked.
  bool IsOfIndex() const { return spec_.lifetime == Lifetime::kIndex; }

  // Visits a resident partition, in whichever of the three ways should be fastest. `selection` is
  // null if all its rows are eligible.
  absl::Status VisitSelected(Partition& partition, Selection* selection) {
    int64_t matching = partition.count();
    if (selection != nullptr) {
      ASSIGN_OR_RETURN(matching, selection->CountMatching());
      if (matching == 0 && IsOfIndex()) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Partition::Hold hold,
                     partition.Acquire(queue_, placed_.MayHoldRowsFrom(partition.first())));
    // No load has prepared a share, or the rows of a large change.
    if (placed_.is_of_share || (IsOfIndex() && !layout().is_one_piece)) {
      RETURN_IF_ERROR(partition.BuildOnce(queue_, hold.points));
    }
    const Range range{hold.points, partition.first(), hold.ids};
    const std::unique_ptr<Searcher> stand_in =
        TreeCanWait(partition) ? MakeBruteForce({}) : nullptr;
    Source whole = SourceOf(range, stand_in != nullptr ? *stand_in : partition.searcher());
    whole.is_temporary = stand_in != nullptr;
    if (selection == nullptr) return visit_(whole);
    if (matching == 0) return absl::OkStatus();
    Subset& subset = selection->subset();
    if (subset.is_gathered() && queue_.TryHold(&subset, KeptCopyBytes(subset))) {
      return VisitKeptCopy(range, *selection);
    }

    ASSIGN_OR_RETURN(const EligiblePtr eligible, selection->EligibleRows());
    if (eligible == nullptr || eligible->count == 0) return VisitEligible(whole, eligible.get());
    const double with_bitmap = costs_.BitmapSeconds(whole, *eligible, scope_.is_filtered);
    const double gathered = costs_.GatheredSearchSeconds(range.points, eligible->count);
    if (KeepingCopyPays(range, subset, std::min(with_bitmap, gathered)) &&
        queue_.TryClaim(&subset, KeptCopyBytes(subset))) {
      return VisitKeptCopy(range, *selection);
    }
    return gathered < with_bitmap && HasRoomToGather(eligible->count)
               ? VisitGathered(range, *eligible)
               : VisitEligible(whole, eligible.get());
  }

  // While an index is written to, its newest rows are soon merged into another segment. Searches
  // send them anew until that has cost as much as loading them does.
  bool LoadingCanWait(Partition& partition) const {
    return placed_.number > 0 && demand_.queries > 0 && layout().is_one_piece &&
           !partition.HasRowsOn(queue_.device()) &&
           partition.NoteSearch() * (spec_.count + kRowsToStartSending) <= kRowsSentWhileLoading;
  }

  absl::Status VisitWithoutLoading(const Partition& partition) const {
    ASSIGN_OR_RETURN(const RowSet eligible,
                     rows_ != nullptr ? EligibleOnHost() : RowSet::All(spec_.count));
    std::vector<uint32_t> which;
    eligible.ForEach(partition.first(), partition.count(),
                     [&](int64_t row) { which.push_back(row - partition.first()); });
    if (which.empty()) return absl::OkStatus();
    return VisitPiece(partition.first(), partition.first() + partition.count(), which,
                      *MakeBruteForce({}));
  }

  // The rows of a small change are soon merged with others. They get their tree only once searches
  // have lost as much time without it as it takes to build.
  bool TreeCanWait(Partition& partition) const {
    if (placed_.number == 0 || demand_.queries == 0 || !layout().is_one_piece ||
        !PlansTree(spec_.space, spec_.options) || partition.searcher().HeldBytes() > 0) {
      return false;
    }
    const int64_t n = partition.count();
    const double lost = costs_.OneOffBruteForceSeconds(n) - costs_.BuiltSearchSeconds(n);
    return partition.AddSecondsWithoutTree(lost) < costs_.BuildingSeconds(n);
  }

  absl::StatusOr<RowSet> EligibleOnHost() const {
    ASSIGN_OR_RETURN(const RowSet matching,
                     rows_->matching.OnHost(segment_.labels(), queue_.device().host_budget(),
                                            EndingTiles(queue_)));
    return matching.And(rows_->live);
  }

  Source SourceOf(const Range& range, Searcher& searcher) const {
    const RowNumbering numbering =
        scope_.by_position ? RowNumbering{placed_.first_position + range.first}
                           : RowNumbering{segment_.labels().first_number + range.first, range.ids};
    const bool ends = placed_.is_last && range.first + range.points.count() == placed_.rows.end();
    return {range.points, nullptr, numbering, searcher, false, ends};
  }

  // The source for `points`, which are a gathered copy of some rows of `range`.
  Source GatheredSourceOf(const Range& range, const Points& points, const Gathered& gathered,
                          Searcher& searcher) const {
    const Source whole = SourceOf(range, searcher);
    Source source{points, nullptr, whole.numbering, searcher, false, whole.ends_snapshot};
    source.numbering.origins = gathered.origins;
    return source;
  }

  // `eligible` is null if all the points are.
  absl::Status VisitEligible(Source source, const Eligible* eligible) const {
    if (eligible != nullptr && eligible->count == 0) return absl::OkStatus();
    if (eligible != nullptr && eligible->excluded() > 0) source.eligible = eligible;
    return visit_(source);
  }

  absl::Status VisitKeptCopy(const Range& range, Selection& selection) const {
    Subset& subset = selection.subset();
    const bool is_new = !subset.is_gathered();
    ASSIGN_OR_RETURN(const auto copy, subset.Copy(queue_, [&]() -> absl::StatusOr<Gathered> {
      ASSIGN_OR_RETURN(const EligiblePtr matching, selection.Matching());
      ASSIGN_OR_RETURN(Buffer origins, matching->List(queue_, matching->count));
      return Gathered::From(queue_, range.points, std::move(origins));
    }));
    const Points points(copy->rows, layout().piece_rows);
    Searcher& searcher = subset.searcher([&] {
      return MakeSearcher(spec_.space, spec_.options,
                          {.reused = true, .plans_second_screen = layout().plans_second_screen});
    });
    if (is_new) RETURN_IF_ERROR(searcher.Build(queue_, points));
    ASSIGN_OR_RETURN(const EligiblePtr eligible, selection.EligibleRowsOf(*copy));
    return VisitEligible(GatheredSourceOf(range, points, *copy, searcher), eligible.get());
  }

  // Gathers the eligible rows of a partition, in equal pieces no larger than may be streamed.
  absl::Status VisitGathered(const Range& range, const Eligible& eligible) const {
    ASSIGN_OR_RETURN(const Buffer listed, eligible.List(queue_, eligible.count));
    const int64_t piece_rows = layout().EqualPieceRows(eligible.count);
    for (int64_t done = 0; done < eligible.count; done += piece_rows) {
      if (done > 0) RETURN_IF_ERROR(queue_.EndTile());
      const size_t bytes = std::min(piece_rows, eligible.count - done) * sizeof(uint32_t);
      Buffer origins = listed;
      if (bytes < listed.size()) {
        ASSIGN_OR_RETURN(origins, queue_.Allocate(bytes));
        RETURN_IF_ERROR(queue_.Copy(listed, done * sizeof(uint32_t), origins, 0, bytes));
      }
      ASSIGN_OR_RETURN(const Gathered piece,
                       Gathered::From(queue_, range.points, std::move(origins)));
      const Points points(piece.rows);
      const std::unique_ptr<Searcher> searcher = MakeSearcher(spec_.space, spec_.options, {});
      Source source = GatheredSourceOf(range, points, piece, *searcher);
      source.is_temporary = true;
      source.ends_snapshot &= done + piece_rows >= eligible.count;
      RETURN_IF_ERROR(visit_(source));
    }
    return absl::OkStatus();
  }

  // Fetches the `eligible` ones of rows that do not stay on the device, as many at a time as may be
  // streamed.
  absl::Status VisitFetched(const Range& range, const RowSet& eligible) const {
    const int64_t end = range.first + range.points.count();
    std::vector<uint32_t> which;
    for (int64_t first = range.first, next = first; next < end;) {
      // No more rows are looked at than the piece has room for, or than its list can number.
      const int64_t length = std::min(end - next, layout().piece_rows - std::ssize(which));
      eligible.ForEach(next, length, [&](int64_t row) { which.push_back(row - first); });
      next += length;
      const bool is_full =
          8 * std::ssize(which) > 7 * layout().piece_rows || next - first > INT32_MAX;
      if (!is_full && next < end) continue;
      if (first > range.first) RETURN_IF_ERROR(queue_.EndTile());
      if (!which.empty()) {
        RETURN_IF_ERROR(VisitPiece(first, next, std::exchange(which, {}),
                                   *MakeSearcher(spec_.space, spec_.options, {})));
      }
      first = next;
    }
    return absl::OkStatus();
  }

  // Fetches and visits the eligible rows from `first` to `end`. `which` lists them, counted from
  // `first`.
  absl::Status VisitPiece(int64_t first, int64_t end, std::span<const uint32_t> which,
                          Searcher& searcher) const {
    RowNumbering numbering;
    ASSIGN_OR_RETURN(numbering.ids, queue_.Upload(IndicesOfListed(first, which)));
    ASSIGN_OR_RETURN(const Rows rows, segment_.RowsFrom(first, end - first).Fetch(queue_, which));
    return visit_({Points(rows), nullptr, numbering, searcher, true,
                   placed_.is_last && end == placed_.rows.end()});
  }

  std::vector<int64_t> IndicesOfListed(int64_t first, std::span<const uint32_t> which) const {
    std::vector<int64_t> indices;
    indices.reserve(which.size());
    for (const uint32_t row : which) {
      indices.push_back(scope_.by_position ? placed_.first_position + first + row
                                           : segment_.labels().IndexAt(first + row));
    }
    return indices;
  }

  // A search of a segment that is one piece has reserved no memory for streaming.
  bool HasRoomToGather(int64_t count) const {
    return !layout().is_one_piece || queue_.TryClaim(&placed_, layout().MemoryToStream(count));
  }

  size_t KeptCopyBytes(const Subset& subset) const {
    const size_t fetched = segment_.RowsFrom(0, 1).FetchBytesPerRow();
    return layout().PlannedBytes(subset.count()) + subset.count() * fetched;
  }

  // Adds what a kept copy would have saved this search, which takes `seconds` without one, to the
  // subset's total. Returns whether that total now exceeds the cost of making the copy.
  bool KeepingCopyPays(const Range& range, Subset& subset, double seconds) const {
    const int64_t count = subset.count();
    if (!scope_.is_repeatable || !IsOfIndex() || count == range.points.count()) return false;
    if (range.points.stored() && count > layout().piece_rows) return false;
    const double saving = seconds - costs_.BuiltSearchSeconds(count);
    if (saving < kLeastSaving * seconds) return false;
    return subset.AddForgoneSeconds(saving) >
               costs_.GatherSeconds(range.points, count) + costs_.BuildingSeconds(count) &&
           subset.is_reused();
  }

  CommandQueue& queue_;
  const Placement::Placed& placed_;
  Segment& segment_;
  const SegmentSpec& spec_;
  const Scope& scope_;
  // Null if all the rows are eligible.
  const Scope::Rows* const rows_;
  const Demand demand_;
  const SourceCosts costs_;
  const VisitSource visit_;
};

}  // namespace

absl::Status VisitPartition(const SourceRequest& request, Partition& partition) {
  return SegmentSources(request).VisitPartition(partition);
}

absl::Status VisitStreamedRows(const SourceRequest& request) {
  return SegmentSources(request).VisitStreamed();
}

}  // namespace clserve::knn
