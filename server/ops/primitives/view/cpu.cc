#include "server/ops/primitives/view/cpu.h"

#include <algorithm>

#include "common/arithmetic.h"

namespace clserve {
namespace {

static_assert(kMaxCpuAxes == kMaxRank);

// Measured on PoCL with two Zen 3 cores. A block is a whole number of vectors, and of pixels of 1
// to 6 channels.
constexpr int64_t kCpuBlock = 1920;
constexpr int64_t kLongRunBytes = 128;
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kPiecesAhead = 128;
constexpr int64_t kCpuItemsPerUnit = 16;
// A larger output would leave the cache before anything read it.
constexpr int64_t kMostCachedBytes = 8 * kMiB;

// Chooses how rows are copied, if the bytes of each piece are consecutive in the input.
int64_t ChooseRows(const CpuView& view) {
  if (view.piece_stride == view.piece_bytes && view.row_bytes >= kLongRunBytes) return kLongRuns;
  const bool is_word = 8 % view.piece_bytes == 0;
  return is_word && std::abs(view.piece_stride) >= kCacheLineBytes ? kSparseRows : kPickedRows;
}

// Takes the innermost of `axes` that fit a window together, and as much of the next as fits, which
// becomes the row. Returns a view with the fields of pieces and rows filled in.
CpuView CutPieces(std::vector<Axis>& axes) {
  std::vector<int64_t> offsets = {0};
  int64_t span = 0;
  while (true) {
    const Axis row = axes.back();
    axes.pop_back();
    const int64_t unit = std::ssize(offsets);
    int64_t count = std::min(row.size, kWindowBytes / unit);
    if (row.stride != 0) {
      count = std::min(count, (kWindowBytes - 1 - span) / std::abs(row.stride) + 1);
    }
    span += (count - 1) * std::abs(row.stride);
    for (int64_t i = 0; i < (count - 1) * unit; ++i) offsets.push_back(offsets[i] + row.stride);
    if (count == row.size && !axes.empty()) continue;

    CpuView view = {.origin = std::ranges::min(offsets),
                    .piece_bytes = count * unit,
                    .piece_stride = count * row.stride,
                    .row_bytes = row.size * unit};
    bool in_order = true;
    for (int64_t i = 0; i < view.piece_bytes; ++i) {
      view.picks[i] = offsets[i] - view.origin;
      in_order = in_order && offsets[i] == i;
    }
    if (in_order) view.rows = ChooseRows(view);
    return view;
  }
}

// Chooses how far ahead to prefetch. It goes along the innermost axis that is long enough for most
// prefetches to stay on it.
int64_t ChooseLookahead(const CpuView& view) {
  CpuAxis axis = {CeilDiv(view.row_bytes, view.piece_bytes), view.piece_stride};
  int64_t steps = kPiecesAhead;
  for (int i = 0; i < view.rank && axis.size < 4 * steps; ++i) {
    steps = CeilDiv(steps, axis.size);
    axis = view.axes[i];
  }
  return std::min(steps, axis.size) * axis.stride;
}

}  // namespace

Program CpuLaunch::MakeProgram(std::string file) const {
  return Program(std::move(file)).Define("BLOCK", kCpuBlock);
}

CpuView CpuLaunch::MakeView(const View& view, const TensorSpec& input) const {
  View bytes = view.OfBytes(static_cast<int>(SizeOf(input.dtype)));
  CpuView result = CutPieces(bytes.axes);
  result.origin += bytes.origin;
  result.last_window = RoundUp<int64_t>(input.bytes(), kWindowBytes) - kWindowBytes;
  result.repeat_length = RepeatLength(view, kCpuBlock);
  result.rank = std::ssize(bytes.axes);
  std::transform(bytes.axes.rbegin(), bytes.axes.rend(), result.axes, [](const Axis& axis) {
    return CpuAxis{axis.size, axis.stride};
  });
  result.lookahead = ChooseLookahead(result);
  return result;
}

absl::Status CpuLaunch::Run(CommandQueue& queue,
                            absl::FunctionRef<absl::Status(Grid, const CpuTile&)> launch) const {
  return ForEachTile(queue, positions_, 1, [&](int64_t begin, int64_t end) {
    const int64_t items = kCpuItemsPerUnit * queue.facts().compute_units;
    const CpuTile tile = {.begin = begin,
                          .end = end,
                          .length = RoundUp(CeilDiv(end - begin, items), kCpuBlock),
                          .streams = positions_ * bytes_ > kMostCachedBytes ? 1 : 0};
    return launch({.groups = CeilDiv<size_t>(end - begin, tile.length)}, tile);
  });
}

}  // namespace clserve
