#include "server/ops/knn/segments/selection.h"

namespace clserve::knn {
namespace {

Subset::Name NameOfMatching(const MatchingRows& rows) {
  return {rows.kept_so_far.is_all() ? 0 : rows.kept_so_far.identity(),
          rows.pending != nullptr ? rows.pending->where() : ""};
}

}  // namespace

Selection::Selection(CommandQueue& queue, Partition& partition, const Scope::Rows& rows,
                     bool is_repeatable)
    : queue_(queue),
      partition_(partition),
      rows_(rows),
      subset_(is_repeatable ? partition.subsets().Find(NameOfMatching(rows.matching))
                            : std::make_shared<Subset>(Subset::Name())) {}

absl::StatusOr<int64_t> Selection::CountMatching() {
  if (subset_->count() != Subset::kUnknownCount) return subset_->count();
  if (rows_.matching.pending == nullptr) {
    subset_->set_count(rows_.matching.kept_so_far.CountIn(partition_.first(), partition_.count()));
  } else {
    ASSIGN_OR_RETURN(const EligiblePtr matching, Matching());
    subset_->set_count(matching->count);
  }
  return subset_->count();
}

absl::StatusOr<EligiblePtr> Selection::Matching() {
  const int64_t first = partition_.first();
  const int64_t n = partition_.count();
  return subset_->matching().GetOrBuild(queue_, [&]() -> absl::StatusOr<Eligible> {
    if (rows_.matching.pending == nullptr)
      return Eligible::OfRows(queue_, rows_.matching.kept_so_far, first, n);
    ASSIGN_OR_RETURN(const Bitmap meeting, partition_.key_columns().RowsMeeting(
                                               queue_, *rows_.matching.pending->condition()));
    if (rows_.matching.kept_so_far.is_all()) return Eligible::Counting(queue_, meeting);
    ASSIGN_OR_RETURN(const Bitmap by_ids,
                     Bitmap::Upload(queue_, rows_.matching.kept_so_far, first, n));
    return Eligible::Counting(queue_, meeting.And(queue_, by_ids));
  });
}

absl::StatusOr<EligiblePtr> Selection::EligibleRows() {
  ASSIGN_OR_RETURN(const int64_t matching_count, CountMatching());
  const bool all_match = matching_count == partition_.count();
  if (!all_match && rows_.matching.pending == nullptr && !subset_->is_reused()) {
    // Keeping a bitmap means waiting for it, which a filter that is used once does not repay.
    ASSIGN_OR_RETURN(Eligible eligible,
                     Eligible::OfRows(queue_, rows_.matching.kept_so_far.And(rows_.live),
                                      partition_.first(), partition_.count()));
    return std::make_shared<const Eligible>(std::move(eligible));
  }
  if (AllAreLive()) return all_match ? nullptr : Matching();
  if (all_match) return LiveRows();
  return subset_->EligibleAmong(rows_.live, /*gathered=*/false)
      ->GetOrBuild(queue_, [&]() -> absl::StatusOr<Eligible> {
        ASSIGN_OR_RETURN(const EligiblePtr matching, Matching());
        ASSIGN_OR_RETURN(const EligiblePtr live, LiveRows());
        return Eligible::Counting(queue_, matching->And(queue_, *live));
      });
}

absl::StatusOr<EligiblePtr> Selection::EligibleRowsOf(const Gathered& copy) {
  if (AllAreLive()) return nullptr;
  return subset_->EligibleAmong(rows_.live, /*gathered=*/true)
      ->GetOrBuild(queue_, [&]() -> absl::StatusOr<Eligible> {
        ASSIGN_OR_RETURN(const EligiblePtr live, LiveRows());
        return Eligible::Counting(queue_, live->Picked(queue_, copy.origins, 0, copy.rows.count));
      });
}

absl::StatusOr<EligiblePtr> Selection::LiveRows() {
  if (live_ == nullptr) {
    ASSIGN_OR_RETURN(live_, partition_.live().Of(queue_, rows_.live));
  }
  return live_;
}

absl::Status Selection::KeepLiveRows() {
  return live_ != nullptr ? partition_.live().Keep(queue_, rows_.live, *live_) : absl::OkStatus();
}

bool Selection::AllAreLive() const {
  return rows_.live.CountIn(partition_.first(), partition_.count()) == partition_.count();
}

}  // namespace clserve::knn
