#include "server/ops/knn/bitmap.h"

#include <numeric>

#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

Program BitmapProgram() { return Program("knn/bitmaps.cl"); }

uint32_t WordsFor(int64_t points) { return RoundUp(points, Bitmap::kPadding) / 32; }

absl::StatusOr<Bitmap> AllocateBitmap(CommandQueue& queue, int64_t points) {
  ASSIGN_OR_RETURN(Buffer bits, queue.Allocate(WordsFor(points) * sizeof(uint32_t)));
  return Bitmap{std::move(bits), points};
}

// Runs a kernel that makes a new bitmap a word at a time. Its last parameters are that bitmap, its
// words and its points.
absl::StatusOr<Bitmap> FillBitmap(CommandQueue& queue, const Program& program, const char* kernel,
                                  int64_t points, const auto&... arguments) {
  ASSIGN_OR_RETURN(Bitmap target, AllocateBitmap(queue, points));
  RETURN_IF_ERROR(queue.Launch(program, kernel, ElementGrid(queue.facts(), WordsFor(points)),
                               arguments..., target.bits, WordsFor(points),
                               static_cast<uint32_t>(points)));
  return target;
}

absl::StatusOr<Bitmap> CombineBitmaps(CommandQueue& queue, const Bitmap& a, const Bitmap& b,
                                      bool inverts_inputs, bool inverts_result) {
  return FillBitmap(queue, BitmapProgram(), "CombineBits", a.points, a.bits, b.bits,
                    inverts_inputs ? ~0U : 0U, inverts_result ? ~0U : 0U);
}

absl::Status ToggleBits(CommandQueue& queue, std::vector<uint32_t> which, const Bitmap& bitmap) {
  const auto count = static_cast<uint32_t>(which.size());
  if (count == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Buffer listed, queue.Upload(std::move(which)));
  return queue.Launch(BitmapProgram(), "ToggleBits", ElementGrid(queue.facts(), count), listed,
                      count, bitmap.bits);
}

// A bitmap cut into blocks, with the number of points that each has in the set.
struct CountedBlocks {
  static absl::StatusOr<CountedBlocks> Of(CommandQueue& queue, const Bitmap& bitmap) {
    const bool is_gpu = HasGpuShape(queue.facts());
    CountedBlocks blocks{.words = WordsFor(bitmap.points), .run = is_gpu ? 4U : 8192U};
    const size_t group_size = is_gpu ? 128 : 1;
    blocks.grid = {CeilDiv<size_t>(blocks.words, blocks.run * group_size), group_size};
    ASSIGN_OR_RETURN(blocks.counts, queue.Allocate(blocks.grid.groups * sizeof(uint32_t)));
    RETURN_IF_ERROR(queue.Launch(BitmapProgram(), "CountBits", blocks.grid, bitmap.bits,
                                 blocks.words, blocks.run, blocks.counts));
    return blocks;
  }

  uint32_t words;
  // The words that each work-item takes.
  uint32_t run;
  Grid grid = {};
  Buffer counts = {};
};

template <typename Key>
absl::StatusOr<Bitmap> MarkKeys(CommandQueue& queue, const Buffer& keys, DataType type,
                                const KeySet& wanted, int64_t points) {
  std::vector<Key> bounds;
  for (const uint64_t bound : wanted.bounds()) {
    if (bound <= std::numeric_limits<Key>::max()) bounds.push_back(bound);
  }
  const auto count = static_cast<uint32_t>(bounds.size());
  Buffer on_device;
  if (count > 0) {
    ASSIGN_OR_RETURN(on_device, queue.Upload(std::move(bounds)));
  }
  return FillBitmap(queue, BitmapProgram().DefineType("KEY", type), "MarkKeys", points, keys,
                    on_device, count);
}

}  // namespace

absl::StatusOr<Bitmap> Bitmap::Upload(CommandQueue& queue, const RowSet& rows, int64_t first,
                                      int64_t points) {
  if (rows.size() - rows.count() < MostWorthListing(points)) {
    ASSIGN_OR_RETURN(const Bitmap others, Upload(queue, rows.Complement(), first, points));
    return others.Complement(queue);
  }
  if (rows.count() >= MostWorthListing(points)) {
    ASSIGN_OR_RETURN(Buffer bits, queue.Upload(rows.Words(first, points)));
    return Bitmap{std::move(bits), points};
  }
  std::vector<uint32_t> which;
  rows.ForEach(first, points, [&](int64_t row) { which.push_back(row - first); });
  ASSIGN_OR_RETURN(Bitmap bitmap, AllocateBitmap(queue, points));
  RETURN_IF_ERROR(queue.Fill(bitmap.bits, 0));
  RETURN_IF_ERROR(ToggleBits(queue, std::move(which), bitmap));
  return bitmap;
}

absl::StatusOr<Bitmap> Bitmap::OfKeys(CommandQueue& queue, const Buffer& keys, DataType type,
                                      const KeySet& wanted, int64_t points) {
  return type == DataType::kUint32 ? MarkKeys<uint32_t>(queue, keys, type, wanted, points)
                                   : MarkKeys<uint64_t>(queue, keys, type, wanted, points);
}

absl::StatusOr<Bitmap> Bitmap::And(CommandQueue& queue, const Bitmap& other) const {
  return CombineBitmaps(queue, *this, other, /*inverts_inputs=*/false, /*inverts_result=*/false);
}

absl::StatusOr<Bitmap> Bitmap::Or(CommandQueue& queue, const Bitmap& other) const {
  return CombineBitmaps(queue, *this, other, /*inverts_inputs=*/true, /*inverts_result=*/true);
}

absl::StatusOr<Bitmap> Bitmap::Complement(CommandQueue& queue) const {
  return CombineBitmaps(queue, *this, *this, /*inverts_inputs=*/false, /*inverts_result=*/true);
}

absl::StatusOr<Bitmap> Bitmap::Toggled(CommandQueue& queue, std::vector<uint32_t> which) const {
  ASSIGN_OR_RETURN(Bitmap copy, AllocateBitmap(queue, points));
  RETURN_IF_ERROR(queue.Copy(bits, 0, copy.bits, 0, bytes()));
  RETURN_IF_ERROR(ToggleBits(queue, std::move(which), copy));
  return copy;
}

absl::StatusOr<Bitmap> Bitmap::Picked(CommandQueue& queue, const Buffer& which, int64_t first,
                                      int64_t count) const {
  return FillBitmap(queue, BitmapProgram(), "PickBits", count, bits, which,
                    static_cast<uint32_t>(first));
}

absl::StatusOr<int64_t> Bitmap::Count(CommandQueue& queue) const {
  ASSIGN_OR_RETURN(const CountedBlocks blocks, CountedBlocks::Of(queue, *this));
  ASSIGN_OR_RETURN(const auto counts, queue.Fetch<uint32_t>(blocks.counts, blocks.grid.groups));
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

absl::StatusOr<Buffer> Bitmap::List(CommandQueue& queue, int64_t count) const {
  ASSIGN_OR_RETURN(const CountedBlocks blocks, CountedBlocks::Of(queue, *this));
  ASSIGN_OR_RETURN(Buffer listed, queue.Allocate(count * sizeof(uint32_t)));
  RETURN_IF_ERROR(queue.Launch(BitmapProgram(), "ListBits", blocks.grid, bits, blocks.words,
                               blocks.run, blocks.counts,
                               LocalBytes{blocks.grid.group_size * sizeof(uint32_t)}, listed));
  return listed;
}

}  // namespace clserve::knn
