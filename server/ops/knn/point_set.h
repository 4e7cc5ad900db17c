#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/ops/knn/prepare.h"
#include "server/ops/knn/searcher.h"
#include "server/values/device_cache.h"
#include "server/values/value.h"

namespace clserve::knn {

// All that is known of some points without their data.
struct PointsInfo {
  Space space;
  DataType given = DataType::kFloat32;
  int64_t count = 0;
  bool has_ids = false;
  IndexOptions options;
};

// How a device holds the points.
struct Chunking {
  // Whether all chunks stay on the device. Otherwise each search streams them through it.
  bool resident = true;
  // 0 if not even one row fits.
  int64_t rows = 0;
};

Chunking PlanChunks(const DeviceFacts& facts, const PointsInfo& info);

// Consecutive points, checked and ready to search on one device.
struct Chunk {
  int64_t first_row = 0;
  int64_t count = 0;
  // Null without ids.
  Buffer ids;
  SearcherPtr searcher;
  // Null unless streamed. To be called once work on this chunk is queued and before waiting for it:
  // the next chunk is then copied while that work runs. Calling it again does nothing.
  std::function<absl::Status()> fetch_next;
};

// Points, and the chunks that each device has made of them. Thread-safe.
class PointSet {
 public:
  using Visit = absl::FunctionRef<absl::Status(const Chunk&)>;

  // `ids` may be null. `reused` is as for MakeSearcher.
  PointSet(PointsInfo info, ValuePtr points, ValuePtr ids, bool reused)
      : info_(info), points_(std::move(points)), ids_(std::move(ids)), reused_(reused) {}

  const PointsInfo& info() const { return info_; }

  // Visits the chunks in order of their rows, making them if need be. Fails on a bad point.
  absl::Status ForEachChunk(CommandQueue& queue, Visit visit);

  // Whether that device has its chunks now.
  bool IsLoadedOn(const DeviceFacts& facts) const;

 private:
  // A chunk's rows as they were given.
  struct RawChunk {
    Buffer points;
    Buffer ids;
  };

  absl::StatusOr<RawChunk> AllocateRaw(CommandQueue& queue, int64_t rows) const;
  absl::Status CopyRaw(CommandQueue& queue, int64_t first, int64_t rows, const RawChunk& raw,
                       CommandQueue::Order order = CommandQueue::Order::kInOrder) const;
  absl::StatusOr<Chunk> MakeChunk(CommandQueue& queue, Preparer& preparer, const RawChunk& raw,
                                  int64_t first, int64_t rows, bool reused) const;
  absl::StatusOr<std::vector<Chunk>> Load(CommandQueue& queue, int64_t chunk_rows) const;
  absl::Status Stream(CommandQueue& queue, int64_t chunk_rows, Visit visit) const;

  const PointsInfo info_;
  const ValuePtr points_;
  const ValuePtr ids_;
  const bool reused_;
  DeviceCache<std::vector<Chunk>> chunks_;
  mutable std::mutex mutex_;
  // By device id.
  std::map<std::string, std::weak_ptr<const void>> loaded_;
};

}  // namespace clserve::knn
