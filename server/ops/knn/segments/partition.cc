#include "server/ops/knn/segments/partition.h"

#include "server/opencl/device.h"
#include "server/ops/knn/choice.h"

namespace clserve::knn {
namespace {

// To make room for its optional rows, a partition evicts what has been unused for this long. It
// tries no more often than that, so indexes that are all in use do not keep evicting each other.
constexpr std::chrono::seconds kStaleAfter(10);

}  // namespace

absl::StatusOr<Buffer> IdsOnDevice(CommandQueue& queue, Value& ids, int64_t first, int64_t count) {
  if (count == ids.spec().shape[0]) {
    if (Buffer there = ids.FindOn(queue.device())) return there;
  }
  ASSIGN_OR_RETURN(Buffer copy, queue.Allocate(count * sizeof(int64_t)));
  RETURN_IF_ERROR(ids.CopyTo(queue, first * sizeof(int64_t), copy.size(), copy));
  return copy;
}

Partition::Partition(const StoredRows& rows, const Labels& labels, Value* ids,
                     const SegmentSpec& spec, const SegmentLayout& layout)
    : stored_(rows),
      stored_ids_(ids),
      layout_(layout),
      searcher_(MakeSearcher(spec.space, spec.options,
                             {.reused = spec.lifetime != Lifetime::kOnePage,
                              .plans_second_screen = layout.plans_second_screen,
                              .segment_points = spec.count})),
      rows_(layout.rows_are_optional ? EvictionRank::kOptional : EvictionRank::kOrdinary),
      key_columns_(labels, rows.first, rows.count),
      live_(rows.first, rows.count),
      subsets_(rows.count) {}

absl::StatusOr<Partition::Hold> Partition::Acquire(CommandQueue& queue, bool may_hold_rows) {
  Hold hold{StoredPoints()};
  if (stored_ids_ != nullptr) {
    ASSIGN_OR_RETURN(const auto ids, ids_.GetOrBuild(queue, [&]() -> absl::StatusOr<Ids> {
      ASSIGN_OR_RETURN(Buffer buffer, IdsOnDevice(queue, *stored_ids_, first(), count()));
      return Ids{std::move(buffer)};
    }));
    hold.ids = ids->buffer;
    hold.cached[0] = ids;
  }
  const bool optional = layout_.rows_are_optional;
  if (StaysWithoutRows(queue.device(), may_hold_rows) || (optional && !ClaimRows(queue)))
    return hold;
  absl::StatusOr<Rows> rows = LoadRows(queue, hold.cached[1]);
  if (optional && absl::IsResourceExhausted(rows.status())) return hold;
  RETURN_IF_ERROR(rows.status());
  hold.points = Points(*std::move(rows), layout_.piece_rows);
  return hold;
}

bool Partition::StaysWithoutRows(const Device& device, bool may_hold_rows) const {
  if (!layout_.rows_are_optional) return false;
  const Clock::time_point last = sought_room_;
  const bool has_just_looked = last != Clock::time_point() && Clock::now() - last < kStaleAfter;
  return !may_hold_rows || (has_just_looked && !HasRowsOn(device));
}

absl::Status Partition::BuildOnce(CommandQueue& queue, const Points& points) {
  if (is_built_) return absl::OkStatus();
  RETURN_IF_ERROR(searcher_->Build(queue, points));
  is_built_ = true;
  return absl::OkStatus();
}

bool Partition::SearchesValueItself() const {
  return stored_.is_whole() && stored_.space.rule().keeps_rows() && !stored_.matrix->IsMapped() &&
         stored_.matrix->IsKept();
}

bool Partition::ClaimRows(CommandQueue& queue) {
  if (HasRowsOn(queue.device())) return queue.TryHold(&rows_, row_bytes());
  const Clock::time_point now = Clock::now();
  const bool is_first_try = sought_room_.exchange(now) == Clock::time_point();
  // Rows that have just been loaded are more likely to be searched than other indexes' rows.
  const SpareRoom room = is_first_try ? SpareRoom::kFreeOrOptional : SpareRoom::kFree;
  const auto has_room = [&] { return queue.device().SpareBytes(room) >= row_bytes(); };
  if (!has_room()) queue.device().EvictUnusedSince(queue, now - kStaleAfter, has_room);
  return has_room() && queue.TryHold(&rows_, row_bytes());
}

absl::StatusOr<Rows> Partition::LoadRows(CommandQueue& queue, std::shared_ptr<const void>& cached) {
  if (SearchesValueItself()) {
    ASSIGN_OR_RETURN(Buffer buffer, stored_.matrix->On(queue));
    if (!value_is_checked_) RETURN_IF_ERROR(stored_.Check(queue, buffer).status());
    value_is_checked_ = true;
    return Rows(stored_.space, count(), std::move(buffer), stored_.given());
  }
  ASSIGN_OR_RETURN(const auto rows, rows_.GetOrBuild(queue, [&] {
    return stored_.Load(queue, layout_.piece_rows);
  }));
  cached = rows;
  return *rows;
}

bool Partition::HasRowsOn(const Device& device) const {
  return rows_.bytes() > 0 || (SearchesValueItself() && stored_.matrix->IsOn(device));
}

size_t Partition::HeldBytesOn(const Device& device) const {
  return (HasRowsOn(device) ? row_bytes() : 0) + ids_.bytes() + searcher_->HeldBytes() +
         key_columns_.HeldBytes() + live_.HeldBytes() + subsets_.HeldBytes();
}

}  // namespace clserve::knn
