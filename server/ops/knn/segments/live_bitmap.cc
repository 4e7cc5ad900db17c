#include "server/ops/knn/segments/live_bitmap.h"

namespace clserve::knn {

absl::StatusOr<EligiblePtr> LiveBitmap::Of(CommandQueue& queue, const RowSet& live) {
  MutexLock lock(mutex_);
  std::shared_ptr<Generation> earlier;
  if (last_ == nullptr || last_->live.identity() != live.identity()) {
    earlier = std::exchange(last_, std::make_shared<Generation>());
    last_->live = live;
  }
  const std::shared_ptr<Generation> wanted = last_;
  lock.Unlock();
  return wanted->bitmap.GetOrBuild(queue, [&] { return Make(queue, live, earlier.get()); });
}

absl::StatusOr<Eligible> LiveBitmap::Make(CommandQueue& queue, const RowSet& live,
                                          const Generation* earlier) const {
  const int64_t limit = Bitmap::MostWorthListing(points_);
  const EligiblePtr known = earlier != nullptr && limit > 0 ? earlier->bitmap.Find() : nullptr;
  std::optional<std::vector<uint32_t>> changed;
  if (known != nullptr) changed = live.Differences(earlier->live, first_, points_, limit);
  if (!changed) return Eligible::OfRows(queue, live, first_, points_);
  ASSIGN_OR_RETURN(Bitmap bitmap, known->Toggled(queue, *std::move(changed)));
  return Eligible{std::move(bitmap), live.CountIn(first_, points_)};
}

size_t LiveBitmap::HeldBytes() const {
  const MutexLock lock(mutex_);
  return last_ != nullptr ? last_->bitmap.bytes() : 0;
}

}  // namespace clserve::knn
