#include "server/ops/knn/segments/key_columns.h"

#include "common/arithmetic.h"
#include "server/base/clock.h"
#include "server/opencl/device.h"
#include "server/ops/knn/brute_force/plan.h"

namespace clserve::knn {
namespace {

constexpr size_t kPartsPerTile = 4;

}  // namespace

absl::StatusOr<Bitmap> KeyColumns::RowsMeeting(CommandQueue& queue, const Condition& condition) {
  const std::set<absl::string_view> names = AttributesOf(condition);
  if (names.size() <= 1) {
    const auto& attributes = labels_.attributes;
    const auto found = names.empty() ? attributes.end() : attributes.find(*names.begin());
    if (found == attributes.end()) return OnHost(queue, condition);
    ASSIGN_OR_RETURN(const std::optional<Bitmap> rows, ByKeys(queue, found->second, condition));
    return rows ? *rows : OnHost(queue, condition);
  }
  ASSIGN_OR_RETURN(Bitmap rows, RowsMeeting(queue, condition.parts.front()));
  for (size_t i = 1; i < condition.parts.size(); ++i) {
    if (i % kPartsPerTile == 0) RETURN_IF_ERROR(queue.EndTile());
    ASSIGN_OR_RETURN(const Bitmap of_part, RowsMeeting(queue, condition.parts[i]));
    ASSIGN_OR_RETURN(rows, condition.kind == Condition::Kind::kAll ? rows.And(queue, of_part)
                                                                   : rows.Or(queue, of_part));
  }
  return condition.kind == Condition::Kind::kNone ? rows.Complement(queue) : rows;
}

absl::StatusOr<std::optional<Bitmap>> KeyColumns::ByKeys(CommandQueue& queue, const Series& series,
                                                         const Condition& condition) {
  ASSIGN_OR_RETURN(Column* const column, ColumnOf(queue, series));
  if (!column->keys) return std::nullopt;
  const SeriesKeys& keys = *column->keys;
  const DataType type = keys.largest() <= UINT32_MAX ? DataType::kUint32 : DataType::kUint64;
  const size_t bytes = RoundUp(count_, Bitmap::kPadding) * SizeOf(type);
  const bool has_room = bytes <= queue.facts().max_buffer_bytes &&
                        (column->on_device.bytes() > 0 ? queue.TryHold(column, bytes)
                                                       : queue.TryClaim(column, bytes));
  if (!has_room) return std::nullopt;
  ASSIGN_OR_RETURN(const auto on_device, column->on_device.GetOrBuild(queue, [&] {
    return type == DataType::kUint32 ? UploadKeys<uint32_t>(queue, keys)
                                     : UploadKeys<uint64_t>(queue, keys);
  }));
  return Bitmap::OfKeys(queue, on_device->buffer, type, keys.Meeting(condition), count_);
}

absl::StatusOr<Bitmap> KeyColumns::OnHost(CommandQueue& queue, const Condition& condition) const {
  RETURN_IF_ERROR(queue.EndTile());
  ASSIGN_OR_RETURN(
      const RowSet rows,
      RememberedRowsMeeting(condition, labels_, queue.device().host_budget(), EndingTiles(queue)));
  return Bitmap::Upload(queue, rows, first_, count_);
}

absl::StatusOr<KeyColumns::Column*> KeyColumns::ColumnOf(CommandQueue& queue,
                                                         const Series& series) {
  MutexLock lock(mutex_);
  if (const auto found = columns_.find(&series); found != columns_.end()) return &found->second;
  lock.Unlock();
  ASSIGN_OR_RETURN(
      std::optional<SeriesKeys> keys,
      SeriesKeys::Of(series, first_, count_, queue.device().host_budget(), EndingTiles(queue)));
  lock.Lock();
  const auto [entry, is_new] = columns_.try_emplace(&series);
  if (is_new) entry->second.keys = std::move(keys);
  return &entry->second;
}

template <typename Key>
absl::StatusOr<KeyColumns::Keys> KeyColumns::UploadKeys(CommandQueue& queue,
                                                        const SeriesKeys& keys) const {
  ASSIGN_OR_RETURN(Buffer buffer, queue.Allocate(RoundUp(count_, Bitmap::kPadding) * sizeof(Key)));
  for (int64_t done = 0; done < count_; done += SeriesKeys::kRowsAtOnce) {
    if (done > 0) RETURN_IF_ERROR(queue.EndTile());
    const int64_t length = std::min(SeriesKeys::kRowsAtOnce, count_ - done);
    std::vector<Key> some(RoundUp(length, Bitmap::kPadding));
    keys.Fill(first_ + done, std::span(some).first(length));
    RETURN_IF_ERROR(queue.Write(Bytes::Own(std::move(some)), buffer, done * sizeof(Key)));
  }
  return Keys{std::move(buffer)};
}

size_t KeyColumns::HeldBytes() const {
  const MutexLock lock(mutex_);
  size_t bytes = 0;
  for (const auto& [series, column] : columns_) bytes += column.on_device.bytes();
  return bytes;
}

std::function<absl::Status()> EndingTiles(CommandQueue& queue) {
  return [&queue, tile_start = Clock::now()]() mutable {
    if (SecondsSince(tile_start) < kTileSeconds) return absl::OkStatus();
    absl::Status status = queue.EndTile();
    tile_start = Clock::now();
    return status;
  };
}

}  // namespace clserve::knn
