#include "client/cli/formats/image/image.h"
#include "client/cli/formats/image/memory_tiff.h"
#include "client/cli/formats/image/tiff_description.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

absl::Status WritePage(const MemoryTiff& tiff, const ImageShape& shape, std::byte* pixels) {
  const bool rgb = shape.channels == 3 || shape.channels == 4;
  const int64_t row_bytes = shape.width * shape.channels * SizeOf(shape.dtype);
  const int64_t strip_rows = CeilDiv<int64_t>(256 * kKiB, row_bytes);
  const std::pair<uint32_t, int64_t> fields[] = {
      {TIFFTAG_IMAGEWIDTH, shape.width},
      {TIFFTAG_IMAGELENGTH, shape.height},
      {TIFFTAG_SAMPLESPERPIXEL, shape.channels},
      {TIFFTAG_BITSPERSAMPLE, 8 * SizeOf(shape.dtype)},
      {TIFFTAG_SAMPLEFORMAT, SampleFormatOf(shape.dtype)},
      {TIFFTAG_PHOTOMETRIC, rgb ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK},
      {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG},
      {TIFFTAG_ROWSPERSTRIP, strip_rows},
  };
  for (const auto& [tag, value] : fields) TIFFSetField(tiff.get(), tag, static_cast<int>(value));
  if (shape.channels == 2 || shape.channels == 4) {
    const uint16_t alpha = EXTRASAMPLE_UNASSALPHA;
    TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, 1, &alpha);
  }
  for (int64_t top = 0; top < shape.height; top += strip_rows) {
    if (TIFFWriteRawStrip(tiff.get(), top / strip_rows, pixels + top * row_bytes,
                          std::min(strip_rows, shape.height - top) * row_bytes) < 0) {
      return tiff.Failure();
    }
  }
  return TIFFWriteDirectory(tiff.get()) != 0 ? absl::OkStatus() : tiff.Failure();
}

}  // namespace

absl::StatusOr<Encoded> EncodeTiff(const Tensor& tensor) {
  TensorSpec page = tensor.spec;
  // A last axis of up to 4 is the channels. The axes before the height make pages.
  const int stack_rank =
      std::max(page.rank() - (page.rank() > 2 && page.shape.back() <= 4 ? 3 : 2), 0);
  const int64_t pages =
      TensorSpec{.shape = {page.shape.begin(), page.shape.begin() + stack_rank}}.elements();
  page.shape.erase(page.shape.begin(), page.shape.begin() + stack_rank);
  const std::optional<ImageShape> shape = ImageShape::Of(page, INT32_MAX);
  if (!shape || pages == 0) {
    return Invalid("TIFF holds pages of [height, width] with 1 to 4 channels, but this is ",
                   tensor.spec.ToString(), "; write .npy");
  }
  // A page's tags take under 1 KiB, and the list of its strips 16 bytes for each.
  MemoryTiff tiff(Bytes::Allocate(tensor.data.size() + tensor.data.size() / kKiB + pages * kKiB));
  if (tiff.get() == nullptr) return tiff.Failure();
  if (stack_rank > 1) {
    TIFFSetField(tiff.get(), TIFFTAG_IMAGEDESCRIPTION, DescribeShape(tensor.spec.shape).c_str());
  }
  for (int64_t i = 0; i < pages; ++i) {
    RETURN_IF_ERROR(WritePage(tiff, *shape, tensor.data.data() + i * page.bytes()));
  }
  return Encoded{std::move(tiff).Close()};
}

}  // namespace clserve::cli
