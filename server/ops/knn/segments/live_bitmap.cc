#include "server/ops/knn/segments/live_bitmap.h"

namespace clserve::knn {

absl::StatusOr<EligiblePtr> LiveBitmap::Of(CommandQueue& queue, const RowSet& live) const {
  const std::shared_ptr<Generation> kept = last();
  EligiblePtr known = kept != nullptr ? kept->bitmap.Find() : nullptr;
  if (known != nullptr && kept->live.identity() == live.identity()) return known;
  std::optional<std::vector<int64_t>> removed;
  if (known != nullptr) removed = live.RemovedSince(kept->live);
  const bool is_patched = removed && std::ssize(*removed) < Bitmap::MostWorthListing(points_);
  ASSIGN_OR_RETURN(Bitmap bitmap, is_patched ? known->Toggled(queue, OwnRowsAmong(*removed))
                                             : Bitmap::Upload(queue, live, first_, points_));
  return std::make_shared<const Eligible>(
      Eligible{std::move(bitmap), live.CountIn(first_, points_)});
}

absl::Status LiveBitmap::Keep(CommandQueue& queue, const RowSet& live, const Eligible& bitmap) {
  const auto as_made = [&] { return absl::StatusOr<Eligible>(bitmap); };
  std::shared_ptr<Generation> generation = last();
  if (generation == nullptr || generation->live.identity() != live.identity()) {
    generation = std::make_shared<Generation>();
    generation->live = live;
  }
  RETURN_IF_ERROR(generation->bitmap.GetOrBuild(queue, as_made).status());
  const MutexLock lock(mutex_);
  last_.swap(generation);
  return absl::OkStatus();
}

std::vector<uint32_t> LiveBitmap::OwnRowsAmong(std::span<const int64_t> rows) const {
  std::vector<uint32_t> own;
  for (const int64_t row : rows) {
    if (row >= first_ && row < first_ + points_) own.push_back(row - first_);
  }
  return own;
}

std::shared_ptr<LiveBitmap::Generation> LiveBitmap::last() const {
  const MutexLock lock(mutex_);
  return last_;
}

size_t LiveBitmap::HeldBytes() const {
  const std::shared_ptr<Generation> kept = last();
  return kept != nullptr ? kept->bitmap.bytes() : 0;
}

}  // namespace clserve::knn
