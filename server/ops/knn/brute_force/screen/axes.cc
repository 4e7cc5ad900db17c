#include "server/ops/knn/brute_force/screen/axes.h"

namespace clserve::knn {
namespace {

// As in kernels/knn/brute_force/screen/turn.cl.
constexpr int64_t kTurnedTeamRows = 4;

}  // namespace

absl::StatusOr<Turner> Turner::Upload(CommandQueue& queue, const Axes& axes) {
  Turner turner;
  turner.width_ = axes.width;
  turner.error_ = axes.error;
  ASSIGN_OR_RETURN(turner.centre_, queue.Upload(axes.centre));
  ASSIGN_OR_RETURN(turner.basis_, queue.Upload(axes.basis));
  return turner;
}

absl::StatusOr<Rows> Turner::Shorten(CommandQueue& queue, const Rows& rows, int64_t first,
                                     int64_t count, const Buffer& target) const {
  RETURN_IF_ERROR(queue.Launch(rows.MakeProgram("knn/brute_force/screen/turn.cl"), "Turn",
                               TeamGrid(queue.facts(), CeilDiv(count, kTurnedTeamRows)),
                               rows.values, static_cast<uint32_t>(first),
                               static_cast<uint32_t>(count), static_cast<uint32_t>(rows.space.d),
                               static_cast<uint32_t>(width_), centre_, basis_, target));
  Space narrower = rows.space;
  narrower.d = width_;
  return Rows(narrower, count, target);
}

absl::StatusOr<Rows> Turner::Shorten(CommandQueue& queue, const Rows& rows) const {
  ASSIGN_OR_RETURN(const Buffer target,
                   queue.Allocate(rows.count * width_ * rows.space.real_bytes()));
  return Shorten(queue, rows, 0, rows.count, target);
}

}  // namespace clserve::knn
