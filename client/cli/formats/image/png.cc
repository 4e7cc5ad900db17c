#include <spng.h>

#include <cstdlib>
#include <memory>

#include "client/cli/formats/image/image.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

using PngContext = std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)>;

// For 1, 2, 3 and 4 channels.
constexpr uint8_t kPngColorTypes[] = {SPNG_COLOR_TYPE_GRAYSCALE, SPNG_COLOR_TYPE_GRAYSCALE_ALPHA,
                                      SPNG_COLOR_TYPE_TRUECOLOR, SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};
// zlib's default of 6 takes several times as long for a few percent.
constexpr int kPngCompressionLevel = 2;

absl::Status PngStatus(int error) {
  return error == SPNG_OK ? absl::OkStatus() : Invalid("PNG: ", spng_strerror(error));
}

uint32_t BigEndianWord(absl::string_view bytes) {
  uint32_t word = 0;
  for (const char byte : bytes.substr(0, 4)) word = word << 8 | static_cast<uint8_t>(byte);
  return word;
}

// The data of the first chunk of a type, or nothing. After the signature, each chunk has a length,
// a type, its data and a checksum.
absl::string_view FindChunk(absl::string_view file, absl::string_view type) {
  for (size_t at = 8; at + 8 <= file.size();) {
    const size_t length = BigEndianWord(file.substr(at));
    if (file.substr(at + 4, 4) == type) return file.substr(at + 8, length);
    at += length + 12;
  }
  return "";
}

}  // namespace

absl::StatusOr<Array> ParsePng(absl::string_view file, size_t max_bytes) {
  const PngContext context(spng_ctx_new(0), spng_ctx_free);
  const auto check = [&](int error) {
    if (error != SPNG_IO_EOF) return PngStatus(error);
    return Invalid("the PNG is truncated: it ends at byte ", file.size());
  };
  spng_ihdr header;
  RETURN_IF_ERROR(check(spng_set_png_buffer(context.get(), file.data(), file.size())));
  RETURN_IF_ERROR(check(spng_get_ihdr(context.get(), &header)));
  if (const uint32_t frames = BigEndianWord(FindChunk(file, "acTL")); frames > 1) {
    return Invalid("the PNG is animated, with ", frames, " frames; save one of them, or all as ",
                   "the pages of a TIFF");
  }

  ImageShape shape{header.bit_depth == 16 ? DataType::kUint16 : DataType::kUint8, header.height,
                   header.width};
  int format = header.bit_depth < 8 ? SPNG_FMT_G8 : SPNG_FMT_PNG;
  int flags = 0;
  if (header.color_type == SPNG_COLOR_TYPE_INDEXED) {
    spng_trns transparency;
    const int error = spng_get_trns(context.get(), &transparency);
    if (error != SPNG_ECHUNKAVAIL) RETURN_IF_ERROR(check(error));
    shape.channels = error == SPNG_OK ? 4 : 3;
    format = error == SPNG_OK ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8;
    flags = SPNG_DECODE_TRNS;
  } else {
    while (kPngColorTypes[shape.channels - 1] != header.color_type) ++shape.channels;
  }
  ASSIGN_OR_RETURN(Array image, AllocateImage(shape, max_bytes));
  const Bytes& pixels = image.tensor.data;
  RETURN_IF_ERROR(
      check(spng_decode_image(context.get(), pixels.data(), pixels.size(), format, flags)));
  RETURN_IF_ERROR(check(spng_decode_chunks(context.get())));
  TurnUpright(ExifOrientation(FindChunk(file, "eXIf")), image);
  return image;
}

absl::StatusOr<Encoded> EncodePng(const Tensor& tensor) {
  const std::optional<ImageShape> shape = ImageShape::Of(tensor.spec, INT32_MAX);
  if (!shape || shape->channels > 4 ||
      (shape->dtype != DataType::kUint8 && shape->dtype != DataType::kUint16)) {
    return Invalid("PNG holds uint8 or uint16 [height, width] with 1 to 4 channels, but this is ",
                   tensor.spec.ToString(), "; write .npy or .tiff");
  }
  const PngContext context(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  spng_ihdr header{.width = static_cast<uint32_t>(shape->width),
                   .height = static_cast<uint32_t>(shape->height),
                   .bit_depth = static_cast<uint8_t>(8 * SizeOf(shape->dtype)),
                   .color_type = kPngColorTypes[shape->channels - 1]};
  spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1);
  spng_set_option(context.get(), SPNG_IMG_COMPRESSION_LEVEL, kPngCompressionLevel);
  spng_set_option(context.get(), SPNG_FILTER_CHOICE, SPNG_FILTER_CHOICE_UP);
  RETURN_IF_ERROR(PngStatus(spng_set_ihdr(context.get(), &header)));
  RETURN_IF_ERROR(PngStatus(spng_encode_image(context.get(), tensor.data.data(), tensor.data.size(),
                                              SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE)));
  size_t size = 0;
  int error = 0;
  const std::shared_ptr<void> file(spng_get_png_buffer(context.get(), &size, &error), std::free);
  RETURN_IF_ERROR(PngStatus(error));
  return Encoded{{file, file.get(), size}};
}

}  // namespace clserve::cli
