#include "client/cli/formats/image/image.h"

#include <algorithm>
#include <cstring>

#include "common/arithmetic.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {

std::optional<ImageShape> ImageShape::Of(const TensorSpec& spec, int64_t max_side) {
  const Shape& shape = spec.shape;
  if (spec.rank() < 2 || spec.rank() > 3 || spec.elements() == 0) return std::nullopt;
  if (shape[0] > max_side || shape[1] > max_side) return std::nullopt;
  return ImageShape{spec.dtype, shape[0], shape[1], spec.rank() == 3 ? shape[2] : 1};
}

absl::StatusOr<Array> AllocateImage(const ImageShape& shape, size_t max_bytes) {
  TensorSpec spec{shape.dtype, {shape.height, shape.width}};
  if (shape.channels != 1) spec.shape.push_back(shape.channels);
  spec.shape.insert(spec.shape.begin(), shape.stack.begin(), shape.stack.end());
  RETURN_IF_ERROR(spec.Validate("image"));
  if (spec.bytes() > max_bytes) {
    return Invalid("the image is ", spec.ToString(), ", which takes ", FormatBytes(spec.bytes()),
                   "; at most ", FormatBytes(max_bytes), " can be held");
  }
  Array image{.tensor = Tensor::Allocate(std::move(spec)), .has_channels = shape.channels > 1};
  if (shape.channels == 2) image.names = {"grey", "alpha"};
  if (shape.channels == 3) image.names = {"red", "green", "blue"};
  if (shape.channels == 4) image.names = {"red", "green", "blue", "alpha"};
  return image;
}

void TurnUpright(int orientation, Array& image) {
  const Tensor stored = image.tensor;
  if (orientation < 2 || orientation > 8 || stored.data.size() == 0) return;
  const int height_axis = stored.spec.rank() - (image.has_channels ? 3 : 2);
  const int64_t height = stored.spec.shape[height_axis];
  const int64_t width = stored.spec.shape[height_axis + 1];
  const size_t pixel_bytes =
      SizeOf(stored.spec.dtype) * (image.has_channels ? stored.spec.shape.back() : 1);
  // Each orientation is a combination of three things: reversing the stored rows, reversing the
  // stored columns, and transposing.
  const bool rows_reversed =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool columns_reversed = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool transposed = orientation >= 5;

  image.tensor = Tensor::Allocate(stored.spec);
  Shape& shape = image.tensor.spec.shape;
  if (transposed) std::swap(shape[height_axis], shape[height_axis + 1]);
  const int64_t new_height = shape[height_axis];
  const int64_t new_width = shape[height_axis + 1];
  const size_t lines = stored.data.size() / pixel_bytes / new_width;
  ForEachRun(lines, stored.data.size(), [&](size_t begin, size_t end) {
    std::byte* out = image.tensor.data.data() + begin * new_width * pixel_bytes;
    for (size_t line = begin; line < end; ++line) {
      const std::byte* page = stored.data.data() + line / new_height * height * width * pixel_bytes;
      const int64_t y = line % new_height;
      for (int64_t x = 0; x < new_width; ++x, out += pixel_bytes) {
        int64_t row = transposed ? x : y;
        int64_t column = transposed ? y : x;
        if (rows_reversed) row = height - 1 - row;
        if (columns_reversed) column = width - 1 - column;
        std::memcpy(out, page + (row * width + column) * pixel_bytes, pixel_bytes);
      }
    }
  });
}

int ExifOrientation(absl::string_view exif) {
  constexpr uint32_t kOrientationTag = 274;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  // An unsigned integer in the block's byte order, or 0 past its end.
  const auto read = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size && RangeFits(at, size, exif.size()); ++i) {
      value = value << 8 | static_cast<uint8_t>(exif[at + (exif[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  const size_t directory = read(4, 4);
  for (size_t i = 0; i < read(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (read(entry, 2) != kOrientationTag) continue;
    return static_cast<int>(read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2));
  }
  return 1;
}

}  // namespace clserve::cli
