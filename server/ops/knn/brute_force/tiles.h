#pragma once

#include "server/ops/knn/brute_force/plan.h"
#include "server/ops/knn/brute_force/screen/screen.h"

namespace clserve::knn {

// Cuts the rounds of a search into tiles of the length that the queue asks for, by their predicted
// times.
class Tiles {
 public:
  explicit Tiles(CommandQueue& queue) : queue_(queue) {}

  // Call this before work of about `seconds` is queued. It ends the tile if that would not fit.
  absl::Status MakeRoomFor(double seconds);

  // Queues what `round` sends through the screen, in as many launches as it takes tiles.
  absl::Status Sweep(const Screen& screen, const Pass& pass, const Round& round);
  // The same with any function that lists candidates among the positions from `begin` to `end`.
  absl::Status Sweep(const Round& round,
                     absl::FunctionRef<absl::Status(int64_t begin, int64_t end)> list);

 private:
  CommandQueue& queue_;
  double queued_seconds_ = 0;
};

}  // namespace clserve::knn
