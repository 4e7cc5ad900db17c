#include "server/ops/knn/point_set.h"

#include <array>

#include "server/ops/knn/chooser.h"
#include "server/ops/knn/launch.h"

namespace clserve::knn {
namespace {

constexpr int64_t kMaxChunkRows = int64_t{1} << 30;
// The copy of a streamed chunk overlaps the two tiles that a queue has in flight, and takes about
// as long.
constexpr size_t kMaxStreamedBytes = 256 * kMiB;
// Searchers pad a chunk to whole tiles.
constexpr int64_t kPaddingRows = 192;

size_t GivenRowBytes(const PointsInfo& info) { return info.space.d * SizeOf(info.given); }

}  // namespace

Chunking PlanChunks(const DeviceFacts& facts, const PointsInfo& info) {
  const size_t row = info.space.row_bytes();
  const size_t id = info.has_ids ? sizeof(int64_t) : 0;
  const size_t raw = GivenRowBytes(info) + id;
  const size_t searcher = SearcherFootprint(facts, info.space, info.options, 1).bytes_per_point;
  const size_t loaded = raw + (NeedsNoConversion(info.space, info.given) ? 0 : row) + searcher;
  const auto rows_in = [](size_t bytes, size_t per_row) {
    const auto rows = static_cast<int64_t>(bytes / per_row);
    return rows - std::min(rows / 2, kPaddingRows);
  };

  int64_t rows = rows_in(facts.max_buffer_bytes, std::max({row, raw, searcher}));
  const bool resident = info.count <= rows_in(PointBytes(facts), loaded);
  if (!resident) {
    const int64_t overlapping = std::max<int64_t>(kMaxStreamedBytes / raw, 1);
    rows = std::min({rows, rows_in(PointBytes(facts), loaded + raw), overlapping});
  }
  if (rows == 0) return {resident, 0};
  return {resident, CeilDiv(info.count, CeilDiv(info.count, std::min(rows, kMaxChunkRows)))};
}

absl::Status PointSet::ForEachChunk(CommandQueue& queue, Visit visit) {
  const Chunking chunking = PlanChunks(queue.facts(), info_);
  if (chunking.rows == 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("points: a row of ", FormatBytes(info_.space.row_bytes()), " does not fit ",
                     queue.facts().id, "; raise --device-memory"));
  }
  if (!chunking.resident) return Stream(queue, chunking.rows, visit);

  ASSIGN_OR_RETURN(const auto chunks,
                   chunks_.GetOrBuild(queue, [&] { return Load(queue, chunking.rows); }));
  {
    const std::lock_guard lock(mutex_);
    loaded_[queue.facts().id] = chunks;
  }
  for (const Chunk& chunk : *chunks) {
    if (chunk.first_row > 0) RETURN_IF_ERROR(queue.EndTile());
    RETURN_IF_ERROR(visit(chunk));
  }
  return absl::OkStatus();
}

bool PointSet::IsLoadedOn(const DeviceFacts& facts) const {
  const std::lock_guard lock(mutex_);
  const auto found = loaded_.find(facts.id);
  return found != loaded_.end() && !found->second.expired();
}

absl::StatusOr<PointSet::RawChunk> PointSet::AllocateRaw(CommandQueue& queue, int64_t rows) const {
  RawChunk raw;
  ASSIGN_OR_RETURN(raw.points, queue.Allocate(rows * GivenRowBytes(info_)));
  if (ids_ != nullptr) {
    ASSIGN_OR_RETURN(raw.ids, queue.Allocate(rows * sizeof(int64_t)));
  }
  return raw;
}

absl::Status PointSet::CopyRaw(CommandQueue& queue, int64_t first, int64_t rows,
                               const RawChunk& raw, CommandQueue::Order order) const {
  const auto copy = [&](Value& source, size_t row_bytes, const Buffer& target) {
    return source.CopyTo(queue, first * row_bytes, rows * row_bytes, target, 0, order);
  };
  RETURN_IF_ERROR(copy(*points_, GivenRowBytes(info_), raw.points));
  return ids_ != nullptr ? copy(*ids_, sizeof(int64_t), raw.ids) : absl::OkStatus();
}

absl::StatusOr<Chunk> PointSet::MakeChunk(CommandQueue& queue, Preparer& preparer,
                                          const RawChunk& raw, int64_t first, int64_t rows,
                                          bool reused) const {
  ASSIGN_OR_RETURN(Rows prepared, preparer.Prepare(queue, raw.points, first, rows));
  RETURN_IF_ERROR(preparer.Check(queue));
  if (first + rows == info_.count) RETURN_IF_ERROR(preparer.CheckSizeable());
  return Chunk{first, rows, raw.ids, MakeSearcher(std::move(prepared), info_.options, reused)};
}

absl::StatusOr<std::vector<Chunk>> PointSet::Load(CommandQueue& queue, int64_t chunk_rows) const {
  Preparer preparer(info_.space, info_.given, Role::kPoints);
  std::vector<Chunk> chunks;
  for (int64_t first = 0; first < info_.count; first += chunk_rows) {
    const int64_t rows = std::min(chunk_rows, info_.count - first);
    RawChunk raw;
    if (rows == info_.count) {
      ASSIGN_OR_RETURN(raw.points, points_->On(queue));
      ASSIGN_OR_RETURN(raw.ids, ids_ != nullptr ? ids_->On(queue) : Buffer());
    } else {
      RETURN_IF_ERROR(queue.EndTile());
      ASSIGN_OR_RETURN(raw, AllocateRaw(queue, rows));
      RETURN_IF_ERROR(CopyRaw(queue, first, rows, raw));
    }
    ASSIGN_OR_RETURN(chunks.emplace_back(), MakeChunk(queue, preparer, raw, first, rows, reused_));
  }
  return chunks;
}

absl::Status PointSet::Stream(CommandQueue& queue, int64_t chunk_rows, Visit visit) const {
  std::array<RawChunk, 2> raw;
  for (RawChunk& buffers : raw) {
    ASSIGN_OR_RETURN(buffers, AllocateRaw(queue, chunk_rows));
  }
  const auto rows_from = [&](int64_t first) { return std::min(chunk_rows, info_.count - first); };
  Preparer preparer(info_.space, info_.given, Role::kPoints);
  RETURN_IF_ERROR(CopyRaw(queue, 0, rows_from(0), raw[0]));
  for (int64_t first = 0; first < info_.count; first += chunk_rows) {
    // This waits for the queue, so nothing uses the other buffers any more.
    ASSIGN_OR_RETURN(Chunk chunk,
                     MakeChunk(queue, preparer, raw[0], first, rows_from(first), false));
    chunk.fetch_next = [&, next = first + chunk_rows]() mutable {
      const int64_t from = std::exchange(next, info_.count);
      if (from >= info_.count) return absl::OkStatus();
      return CopyRaw(queue, from, rows_from(from), raw[1], CommandQueue::Order::kAhead);
    };
    RETURN_IF_ERROR(visit(chunk));
    RETURN_IF_ERROR(chunk.fetch_next());
    RETURN_IF_ERROR(queue.EndTile());
    std::swap(raw[0], raw[1]);
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
