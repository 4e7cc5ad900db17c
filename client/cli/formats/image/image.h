// Images as [height, width] or [height, width, channels], upright, with the samples that the file
// stores.
#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// A few bytes can announce any size, so each reader refuses pixels of more than `max_bytes`.
absl::StatusOr<Array> ParsePng(absl::string_view file, size_t max_bytes);
absl::StatusOr<Array> ParseJpeg(absl::string_view file, size_t max_bytes);
// Several pages make a first axis, or the axes that ImageJ, tifffile or OME give them.
absl::StatusOr<Array> ParseTiff(absl::string_view file, size_t max_bytes);

absl::StatusOr<Encoded> EncodePng(const Tensor& tensor);
absl::StatusOr<Encoded> EncodeJpeg(const Tensor& tensor);
absl::StatusOr<Encoded> EncodeTiff(const Tensor& tensor);

struct ImageShape {
  // Empty unless `spec` is one image with at least one pixel, and sides of at most `max_side`.
  static std::optional<ImageShape> Of(const TensorSpec& spec, int64_t max_side);

  bool operator==(const ImageShape&) const = default;

  DataType dtype = DataType::kUint8;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 1;
  // The axes before the height, for a stack of images.
  Shape stack;
};

// Uninitialised. One channel gets no axis.
absl::StatusOr<Array> AllocateImage(const ImageShape& shape, size_t max_bytes);

// Turns and mirrors `image` as a value of the Orientation tag of TIFF and Exif says.
void TurnUpright(int orientation, Array& image);

// The Orientation tag of an Exif block, which starts as a TIFF file does. 1 if it has none.
int ExifOrientation(absl::string_view exif);

}  // namespace clserve::cli
