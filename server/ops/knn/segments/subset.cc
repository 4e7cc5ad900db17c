#include "server/ops/knn/segments/subset.h"

#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

constexpr size_t kRecentSubsets = 128;
// All the gathered copies of a partition together may have this many times its rows. That leaves
// room for filters that divide the rows among them, as those of tenants do, and for as much again.
constexpr int64_t kMostCopiedRowsPerRow = 2;

}  // namespace

absl::StatusOr<Gathered> Gathered::From(CommandQueue& queue, const Points& points,
                                        std::vector<uint32_t> which) {
  if (points.stored()) {
    ASSIGN_OR_RETURN(Rows rows, points.stored()->Fetch(queue, which));
    ASSIGN_OR_RETURN(Buffer origins, queue.Upload(std::move(which)));
    return Gathered{std::move(rows), std::move(origins)};
  }
  Gathered gathered{*points.on_device()};
  Rows& rows = gathered.rows;
  rows.count = std::ssize(which);
  ASSIGN_OR_RETURN(gathered.origins, queue.Upload(std::move(which)));
  ASSIGN_OR_RETURN(rows.values, GatherRows(queue, rows.values, rows.row_bytes(),
                                           {.which = gathered.origins, .count = rows.count}));
  return gathered;
}

absl::StatusOr<std::shared_ptr<const Eligible>> Subset::EligibleRows(CommandQueue& queue,
                                                                     const RowSet& live,
                                                                     bool gathered) {
  std::shared_ptr<Bitmap> bitmap;
  {
    const MutexLock lock(mutex_);
    if (!bitmap_ || bitmap_->live_identity != live.identity() || bitmap_->gathered != gathered) {
      bitmap_ = std::make_shared<Bitmap>();
      bitmap_->live_identity = live.identity();
      bitmap_->gathered = gathered;
    }
    bitmap = bitmap_;
  }
  return bitmap->eligible.GetOrBuild(queue, [&] {
    if (!gathered) return Eligible::Upload(queue, matching_.And(live), first_, points_);
    RowSet::Builder rows(count_);
    int64_t next = 0;
    matching_.ForEach(first_, points_, [&](int64_t row) {
      if (live.Contains(row)) rows.Add(next);
      ++next;
    });
    return Eligible::Upload(queue, std::move(rows).Build(), 0, count_);
  });
}

absl::StatusOr<std::shared_ptr<const Gathered>> Subset::Gather(CommandQueue& queue,
                                                               const Points& points) {
  return gathered_.GetOrBuild(queue, [&] {
    forgone_seconds_ = 0;
    std::vector<uint32_t> which;
    which.reserve(count_);
    matching_.ForEach(first_, points_, [&](int64_t row) { which.push_back(row - first_); });
    return Gathered::From(queue, points, std::move(which));
  });
}

Searcher& Subset::searcher(absl::FunctionRef<std::unique_ptr<Searcher>()> make) {
  const MutexLock lock(mutex_);
  if (searcher_ == nullptr) searcher_ = make();
  return *searcher_;
}

size_t Subset::HeldBytes() const {
  const MutexLock lock(mutex_);
  return gathered_.bytes() + (bitmap_ ? bitmap_->eligible.bytes() : 0) +
         (searcher_ ? searcher_->HeldBytes() : 0);
}

std::shared_ptr<Subset> RecentSubsets::Find(const RowSet& matching, int64_t first, int64_t points) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(subsets_, [&](const std::shared_ptr<Subset>& subset) {
    const RowSet& known = subset->matching();
    return known.identity() == matching.identity() || (known.is_all() && matching.is_all());
  });
  if (found != subsets_.end()) {
    subsets_.splice(subsets_.begin(), subsets_, found);
    return subsets_.front();
  }
  subsets_.push_front(std::make_shared<Subset>(matching, first, points));
  if (subsets_.size() > kRecentSubsets) subsets_.pop_back();
  int64_t copied_rows = 0;
  subsets_.remove_if([&](const std::shared_ptr<Subset>& subset) {
    return subset->is_gathered() &&
           (copied_rows += subset->count()) > kMostCopiedRowsPerRow * points;
  });
  return subsets_.front();
}

size_t RecentSubsets::HeldBytes() const {
  const MutexLock lock(mutex_);
  size_t bytes = 0;
  for (const std::shared_ptr<Subset>& subset : subsets_) bytes += subset->HeldBytes();
  return bytes;
}

}  // namespace clserve::knn
