#include "server/ops/knn/brute_force/tiles.h"

#include <cmath>

namespace clserve::knn {

absl::Status Tiles::MakeRoomFor(double seconds) {
  const bool is_full = queued_seconds_ > 0 && queued_seconds_ + seconds > queue_.tile_seconds();
  queued_seconds_ = is_full ? seconds : queued_seconds_ + seconds;
  return is_full ? queue_.EndTile() : absl::OkStatus();
}

absl::Status Tiles::Sweep(const Screen& screen, const Pass& pass, const Round& round) {
  if (round.scouts) {
    RETURN_IF_ERROR(MakeRoomFor(round.screen_seconds));
    return screen.Scout(queue_, pass, round.end, round.capacity);
  }
  return Sweep(round, [&](int64_t begin, int64_t end) {
    return screen.Sweep(queue_, pass, begin, end, round.capacity);
  });
}

absl::Status Tiles::Sweep(const Round& round,
                          absl::FunctionRef<absl::Status(int64_t begin, int64_t end)> list) {
  const double each = round.screen_seconds / static_cast<double>(round.end - round.begin);
  // The length of a tile may change whenever one ends.
  for (int64_t begin = round.begin, end = 0; begin < round.end; begin = end) {
    const auto left = static_cast<double>(round.end - begin);
    const double length = std::ceil(left / std::ceil(left * each / queue_.tile_seconds()));
    end = std::min(begin + RoundUp(static_cast<int64_t>(length), kScreenBlock), round.end);
    RETURN_IF_ERROR(MakeRoomFor(length * each));
    RETURN_IF_ERROR(list(begin, end));
  }
  return absl::OkStatus();
}

}  // namespace clserve::knn
