#pragma once

#include <deque>

#include "server/base/clock.h"
#include "server/index/index_state.h"

namespace clserve {

using DeltaPtr = std::shared_ptr<const Delta>;

// The recent generations of an index, within a fixed amount of memory. It keeps one generation a
// second and the changes after it, from which the others are made again. Not thread-safe.
class History {
 public:
  // How to make a generation again: an earlier generation, and the changes that lead on from it.
  struct Recipe {
    // Applies the changes. Hold no lock of an index, since reserving from `budget` may unload
    // indexes.
    absl::StatusOr<LoadedSnapshotPtr> Make(Budget& budget) &&;

    IndexState start;
    std::vector<DeltaPtr> deltas;
  };

  // Notes that `deltas` were applied to `before`. The memory that they take besides their rows
  // counts against `room`. If that is full, TakeExpired lets the oldest generations go early.
  void Record(const IndexState& before, std::span<const DeltaPtr> deltas, Budget& room);
  std::optional<Recipe> FindRecipe(uint64_t generation) const;

  // Keeps a generation that a call has asked for ready to use, since more calls usually ask for the
  // same one. Only a few stay pinned.
  void Pin(LoadedSnapshotPtr snapshot);
  // Null if it is not pinned. Otherwise this renews it.
  LoadedSnapshotPtr FindPinned(uint64_t generation);

  // Removes the generations that have expired, and returns them so that the caller can free them
  // outside its lock.
  History TakeExpired();
  bool empty() const { return stretches_.empty() && pinned_.empty(); }

 private:
  // A generation, and the changes that were made within one second after it.
  struct Stretch : Recipe {
    Clock::time_point begun;
    size_t bytes = 0;
    std::vector<Budget::Lease> leases = {};
  };
  struct Pinned {
    LoadedSnapshotPtr snapshot;
    Clock::time_point used;
  };

  std::deque<Stretch> stretches_;
  size_t bytes_ = 0;
  // Whether the last changes that were recorded found no room.
  bool lacks_room_ = false;
  // The least recently used first.
  std::deque<Pinned> pinned_;
};

}  // namespace clserve
