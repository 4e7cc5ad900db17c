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
  // A generation as an earlier one and the changes that lead from there to it.
  struct Recipe {
    // It may wait for the budget's reclaimer, so hold no lock.
    absl::StatusOr<LoadedSnapshotPtr> Make(Budget& budget) &&;

    IndexState start;
    std::vector<DeltaPtr> deltas;
  };

  // Notes that the changes followed `before`. What that takes besides their rows counts against
  // `room`. If that is full, the oldest generations expire early.
  void Record(const IndexState& before, std::span<const DeltaPtr> deltas, Budget& room);
  std::optional<Recipe> FindRecipe(uint64_t generation) const;

  // A few generations that calls have named are kept ready, since such calls come in series.
  void Pin(LoadedSnapshotPtr snapshot);
  // Null if it is not pinned. Otherwise this renews it.
  LoadedSnapshotPtr FindPinned(uint64_t generation);

  // Returns what has had its time, so that the caller can free it outside its lock.
  History TakeExpired();
  bool empty() const { return stretches_.empty() && pinned_.empty(); }

 private:
  // A generation, and the changes of the second after it.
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
  bool lacks_room_ = false;
  // The least recently used first.
  std::deque<Pinned> pinned_;
};

}  // namespace clserve
