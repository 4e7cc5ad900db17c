#include "server/ops/knn/segments/sources.h"

#include "server/ops/knn/choice.h"
#include "server/ops/knn/cost_profile.h"
#include "server/ops/knn/segments/segment.h"

namespace clserve::knn {
namespace {

using Visit = absl::FunctionRef<absl::Status(const Source&)>;

// A copy that stays must save this share of a search's time, to be worth its room.
constexpr double kLeastSaving = 0.25;

// The sources of one run of a segment's rows.
class SegmentSources {
 public:
  SegmentSources(CommandQueue& queue, const Placement::Placed& placed, const Scope& scope,
                 const Demand& demand, Visit visit)
      : queue_(queue),
        placed_(placed),
        segment_(*placed.segment),
        spec_(segment_.spec()),
        scope_(scope),
        rows_(scope.segments.empty() ? nullptr : &scope.segments[placed.number]),
        demand_(demand),
        visit_(visit) {
    if (rows_ != nullptr && rows_->matching.is_all() && rows_->live.is_all()) rows_ = nullptr;
  }

  // Visits a resident partition, in whichever of the three ways should be fastest.
  absl::Status VisitPartition(Partition& partition) {
    std::shared_ptr<Subset> subset;
    if (rows_ != nullptr) {
      subset =
          scope_.is_repeatable
              ? partition.subsets().Find(rows_->matching, partition.first(), partition.count())
              : std::make_shared<Subset>(rows_->matching, partition.first(), partition.count());
      if (subset->count() == 0 && IsOfIndex()) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(
        const Partition::Hold hold,
        partition.Acquire(queue_, partition.first() < placed_.rows.first + placed_.full_rows));
    if (placed_.is_of_share) RETURN_IF_ERROR(partition.BuildOnce(queue_, hold.points));
    const Range range{hold.points, partition.first(), hold.ids};
    if (subset == nullptr) return visit_(SourceOf(range, partition.searcher()));
    if (subset->count() == 0) return absl::OkStatus();
    if (subset->is_gathered() && queue_.TryHold(subset.get(), KeptCopyBytes(*subset))) {
      return VisitKeptCopy(range, *subset);
    }

    const int64_t n = partition.count();
    const int64_t count = std::min(subset->count(), rows_->live.CountIn(range.first, n));
    if (count == 0) return absl::OkStatus();
    const double whole = count == n ? SearchSecondsOf(n, true) : BitmapSeconds(n, count);
    const double gathered = GatherSeconds(range, count) + SearchSecondsOf(count, false);
    if (KeepingCopyPays(range, *subset, std::min(whole, gathered)) &&
        queue_.TryClaim(subset.get(), KeptCopyBytes(*subset))) {
      return VisitKeptCopy(range, *subset);
    }
    if (gathered < whole && HasRoomToGather(count)) return VisitGathered(range);
    ASSIGN_OR_RETURN(const std::shared_ptr<const Eligible> eligible,
                     subset->EligibleRows(queue_, rows_->live, /*gathered=*/false));
    return VisitEligible(SourceOf(range, partition.searcher()), *eligible);
  }

  // Visits the rows that do not stay on the device: all of them a piece at a time, or only the
  // eligible ones if gathering those is faster.
  absl::Status VisitStreamed() {
    const int64_t first = placed_.rows.first + placed_.resident_rows;
    const int64_t n = placed_.rows.end() - first;
    if (n == 0) return absl::OkStatus();
    const Points rest(segment_.RowsFrom(first, n), layout().piece_rows, layout().doubling_bytes);
    if (rows_ != nullptr && IsOfIndex()) {
      const Range range{rest, first};
      const double streaming = static_cast<double>(n * rest.stored()->given_row_bytes()) *
                               HostCostsOf(queue_.facts()).streamed_byte;
      const int64_t count = EligibleOfSegment().CountIn(first, n);
      if (GatherSeconds(range, count) + SearchSecondsOf(count, false) <
          streaming + SearchSecondsOf(n, false)) {
        return VisitGathered(range);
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
      if (rows_ == nullptr) return visit_(source);
      ASSIGN_OR_RETURN(const Eligible eligible,
                       Eligible::Upload(queue_, EligibleOfSegment(), range.first, rows.count));
      return VisitEligible(source, eligible);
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

  const RowSet& EligibleOfSegment() {
    if (!eligible_) eligible_ = rows_->matching.And(rows_->live);
    return *eligible_;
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

  absl::Status VisitEligible(Source source, const Eligible& eligible) const {
    if (eligible.count == 0) return absl::OkStatus();
    if (eligible.excluded() > 0) source.eligible = &eligible;
    return visit_(source);
  }

  absl::Status VisitKeptCopy(const Range& range, Subset& subset) const {
    const bool is_new = !subset.is_gathered();
    ASSIGN_OR_RETURN(const std::shared_ptr<const Gathered> copy,
                     subset.Gather(queue_, range.points));
    const Points points(copy->rows, layout().piece_rows);
    Searcher& searcher = subset.searcher([&] {
      return MakeSearcher(spec_.space, spec_.options,
                          {.reused = true, .plans_second_screen = layout().plans_second_screen});
    });
    if (is_new) RETURN_IF_ERROR(searcher.Build(queue_, points));
    const Source source = GatheredSourceOf(range, points, *copy, searcher);
    if (rows_->live.is_all()) return visit_(source);
    ASSIGN_OR_RETURN(const std::shared_ptr<const Eligible> eligible,
                     subset.EligibleRows(queue_, rows_->live, /*gathered=*/true));
    return VisitEligible(source, *eligible);
  }

  // Gathers the eligible rows of `range`, as many at a time as may be streamed.
  absl::Status VisitGathered(const Range& range) {
    const RowSet& eligible = EligibleOfSegment();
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
        RETURN_IF_ERROR(VisitPiece(range, first, next, std::exchange(which, {})));
      }
      first = next;
    }
    return absl::OkStatus();
  }

  // Gathers and visits the eligible rows from `first` to `end`. `which` lists them, counted from
  // `first`.
  absl::Status VisitPiece(const Range& range, int64_t first, int64_t end,
                          std::vector<uint32_t> which) const {
    RowNumbering numbering;
    ASSIGN_OR_RETURN(numbering.ids, queue_.Upload(IndicesOfListed(first, which)));
    std::optional<Points> stored;
    if (range.points.stored()) {
      stored.emplace(segment_.RowsFrom(first, end - first), layout().piece_rows, 0);
    } else {
      for (uint32_t& row : which) row += first - range.first;
    }
    ASSIGN_OR_RETURN(const Gathered gathered,
                     Gathered::From(queue_, stored ? *stored : range.points, std::move(which)));
    const std::unique_ptr<Searcher> searcher = MakeSearcher(spec_.space, spec_.options, {});
    return visit_({Points(gathered.rows), nullptr, numbering, *searcher, true,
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
    return !layout().is_one_piece || queue_.TryClaim(&queue_, layout().StreamBytes(count));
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
    const double saving = seconds - SearchSecondsOf(count, true);
    if (saving < kLeastSaving * seconds) return false;
    const double building = SearcherSeconds(queue_.facts(), spec_.space, spec_.options, count, 0, 1,
                                            /*built=*/false);
    return subset.AddForgoneSeconds(saving) > GatherSeconds(range, count) + building;
  }

  double SearchSecondsOf(int64_t n, bool built) const {
    if (n == 0) return 0;
    return SearcherSeconds(queue_.facts(), spec_.space, spec_.options, n, demand_.queries,
                           std::min(demand_.k, n), built);
  }

  double BitmapSeconds(int64_t n, int64_t eligible) const {
    return SecondsWithBitmap(queue_.facts(), spec_.space, spec_.options, n, eligible,
                             demand_.queries, std::min(demand_.k, eligible), scope_.is_filtered);
  }

  double GatherSeconds(const Range& range, int64_t count) const {
    const HostCosts host = HostCostsOf(queue_.facts());
    const BruteForceCosts device = BruteForceCostsOf(queue_.facts(), spec_.space);
    const double row = range.points.stored()
                           ? host.fetched_row.Of(range.points.stored()->given_row_bytes())
                           : 2 * device.uncached_byte * static_cast<double>(layout().row_bytes);
    return 3 * device.launch + static_cast<double>(count) * (host.listed_row + row);
  }

  CommandQueue& queue_;
  const Placement::Placed& placed_;
  Segment& segment_;
  const SegmentSpec& spec_;
  const Scope& scope_;
  // Null if all the rows are eligible.
  const Scope::Rows* rows_;
  const Demand demand_;
  const Visit visit_;
  std::optional<RowSet> eligible_;
};

}  // namespace

absl::Status ForEachSource(CommandQueue& queue, const Placement& placement, const Scope& scope,
                           const Demand& demand, Visit visit) {
  const auto release = [&] {
    if (!placement.is_one_source()) queue.ReleaseClaims();
  };
  for (const Placement::Placed& placed : placement.placed()) {
    SegmentSources sources(queue, placed, scope, demand, visit);
    for (Partition& partition :
         placed.segment->PartitionsOn(queue.device(), placed.rows, placed.layout)) {
      if (partition.first() >= placed.rows.first + placed.resident_rows) break;
      const bool is_first =
          &placed == placement.placed().data() && partition.first() == placed.rows.first;
      if (!is_first) RETURN_IF_ERROR(queue.EndTile());
      RETURN_IF_ERROR(sources.VisitPartition(partition));
      release();
    }
    RETURN_IF_ERROR(sources.VisitStreamed());
    release();
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
