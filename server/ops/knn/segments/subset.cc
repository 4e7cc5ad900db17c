#include "server/ops/knn/segments/subset.h"

#include "server/ops/primitives/gather.h"

namespace clserve::knn {
namespace {

constexpr size_t kRecentSubsets = 128;
// Many filters are used only once. Beyond this many, such a filter gives up its bitmaps, so that
// the next can have their buffers.
constexpr int kUnprovenSubsets = 2;
// All the gathered copies of a partition together may have this many times its rows. That leaves
// room for filters that divide the rows among them, as those of tenants do, and for as much again.
constexpr int64_t kMostCopiedRowsPerRow = 2;

}  // namespace

absl::StatusOr<Gathered> Gathered::From(CommandQueue& queue, const Points& points, Buffer origins) {
  const auto count = static_cast<int64_t>(origins.size() / sizeof(uint32_t));
  if (points.stored()) {
    ASSIGN_OR_RETURN(const std::vector<uint32_t> which, queue.Fetch<uint32_t>(origins, count));
    ASSIGN_OR_RETURN(Rows rows, points.stored()->Fetch(queue, which));
    return Gathered{std::move(rows), std::move(origins)};
  }
  Rows rows = *points.on_device();
  rows.count = count;
  ASSIGN_OR_RETURN(rows.values, GatherRows(queue, rows.values, rows.row_bytes(),
                                           {.which = origins, .count = count}));
  return Gathered{std::move(rows), std::move(origins)};
}

std::shared_ptr<DeviceCache<Eligible>> Subset::EligibleAmong(const RowSet& live, bool gathered) {
  const MutexLock lock(mutex_);
  if (!live_rows_ || live_rows_->live_identity != live.identity() ||
      live_rows_->gathered != gathered) {
    live_rows_ = std::make_shared<LiveRows>();
    live_rows_->live_identity = live.identity();
    live_rows_->gathered = gathered;
  }
  return {live_rows_, &live_rows_->eligible};
}

void Subset::DropBitmaps() {
  matching_.Drop();
  const MutexLock lock(mutex_);
  live_rows_.reset();
}

absl::StatusOr<std::shared_ptr<const Gathered>> Subset::Copy(
    CommandQueue& queue, absl::FunctionRef<absl::StatusOr<Gathered>()> gather) {
  return gathered_.GetOrBuild(queue, [&] {
    forgone_seconds_ = 0;
    return gather();
  });
}

Searcher& Subset::searcher(absl::FunctionRef<std::unique_ptr<Searcher>()> make) {
  const MutexLock lock(mutex_);
  if (searcher_ == nullptr) searcher_ = make();
  return *searcher_;
}

size_t Subset::HeldBytes() const {
  const MutexLock lock(mutex_);
  return gathered_.bytes() + matching_.bytes() + (live_rows_ ? live_rows_->eligible.bytes() : 0) +
         (searcher_ ? searcher_->HeldBytes() : 0);
}

std::shared_ptr<Subset> RecentSubsets::Find(Subset::Name name) {
  const MutexLock lock(mutex_);
  if (const auto found = std::ranges::find(subsets_, name, &Subset::name);
      found != subsets_.end()) {
    subsets_.splice(subsets_.begin(), subsets_, found);
    subsets_.front()->NoteReuse();
    return subsets_.front();
  }
  subsets_.push_front(std::make_shared<Subset>(std::move(name)));
  int unproven = 0;
  for (const std::shared_ptr<Subset>& subset : subsets_) {
    if (subset->is_reused() || ++unproven <= kUnprovenSubsets) continue;
    // Each older one was dropped when it had this place.
    subset->DropBitmaps();
    break;
  }
  if (subsets_.size() > kRecentSubsets) subsets_.pop_back();
  int64_t copied_rows = 0;
  subsets_.remove_if([&](const std::shared_ptr<Subset>& subset) {
    return subset->is_gathered() &&
           (copied_rows += subset->count()) > kMostCopiedRowsPerRow * points_;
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
