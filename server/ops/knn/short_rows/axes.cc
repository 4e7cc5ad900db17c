#include "server/ops/knn/short_rows/axes.h"

namespace clserve::knn {
namespace {

// As in kernels/knn/shorten.cl.
constexpr int64_t kShortenedRowsPerTeam = 4;

}  // namespace

absl::StatusOr<RowShortener> RowShortener::Upload(CommandQueue& queue, const Axes& axes) {
  RowShortener shortener;
  shortener.width_ = axes.width;
  shortener.error_ = axes.error;
  ASSIGN_OR_RETURN(shortener.centre_, queue.Upload(axes.centre));
  ASSIGN_OR_RETURN(shortener.basis_, queue.Upload(axes.basis));
  return shortener;
}

absl::StatusOr<Rows> RowShortener::Shorten(CommandQueue& queue, const Rows& rows, int64_t first,
                                           int64_t count, const Buffer& target) const {
  RETURN_IF_ERROR(queue.Launch(rows.MakeProgram("knn/shorten.cl"), "ShortenRows",
                               TeamGrid(queue.facts(), CeilDiv(count, kShortenedRowsPerTeam)),
                               rows.values, static_cast<uint32_t>(first),
                               static_cast<uint32_t>(count), static_cast<uint32_t>(rows.space.d),
                               static_cast<uint32_t>(width_), centre_, basis_, target));
  return Rows(ShortSpace(rows.space, width_), count, target);
}

absl::StatusOr<Rows> RowShortener::Shorten(CommandQueue& queue, const Rows& rows) const {
  ASSIGN_OR_RETURN(const Buffer target,
                   queue.Allocate(rows.count * width_ * rows.space.real_bytes()));
  return Shorten(queue, rows, 0, rows.count, target);
}

}  // namespace clserve::knn
