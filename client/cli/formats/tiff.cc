#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/image.h"
#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// libtiff on a file in memory, with its last complaint kept for a message.
class MemoryTiff {
 public:
  // Reads `file`, or with a mode of "w" writes to Take().
  MemoryTiff(absl::string_view file, const char* mode, size_t max_bytes) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), static_cast<tmsize_t>(max_bytes));
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Complain, &error_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), Complain, &warning_);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", mode, this, Read, Write, Seek, [](void* /*self*/) { return 0; },
        [](void* self) -> toff_t { return static_cast<MemoryTiff*>(self)->file_.size(); }, nullptr,
        nullptr, options.get()));
  }

  // Null if it could not be opened.
  TIFF* get() const { return tiff_.get(); }

  template <typename T>
  T Field(uint32_t tag, T otherwise = 0) const {
    TIFFGetField(get(), tag, &otherwise);
    return otherwise;
  }

  // False after the last page.
  absl::StatusOr<bool> NextPage() const {
    if (TIFFLastDirectory(get()) != 0) return false;
    if (TIFFReadDirectory(get()) == 0) return Failure();
    return true;
  }

  absl::Status Failure() const {
    if (ran_out_) return Invalid("the TIFF is truncated: it ends at byte ", file_.size());
    return Invalid("TIFF: ", error_.empty() ? warning_ : error_);
  }

  std::string Take() && {
    tiff_.reset();
    return std::move(written_);
  }

 private:
  static int Complain(TIFF* /*tiff*/, void* message, const char* /*module*/, const char* format,
                      va_list arguments) {
    char text[256];
    std::vsnprintf(text, sizeof(text), format, arguments);
    *static_cast<std::string*>(message) = text;
    return 1;
  }

  static tmsize_t Read(void* handle, void* data, tmsize_t size) {
    auto& self = *static_cast<MemoryTiff*>(handle);
    const size_t count =
        self.file_.copy(static_cast<char*>(data), size, std::min(self.at_, self.file_.size()));
    self.ran_out_ |= count < static_cast<size_t>(size);
    self.at_ += count;
    return static_cast<tmsize_t>(count);
  }

  static tmsize_t Write(void* handle, void* data, tmsize_t size) {
    auto& self = *static_cast<MemoryTiff*>(handle);
    self.written_.resize(std::max(self.written_.size(), self.at_));
    self.written_.replace(self.at_, size, static_cast<char*>(data), size);
    self.file_ = self.written_;
    self.at_ += size;
    return size;
  }

  static toff_t Seek(void* handle, toff_t offset, int whence) {
    auto& self = *static_cast<MemoryTiff*>(handle);
    self.at_ = offset + (whence == SEEK_SET   ? 0
                         : whence == SEEK_CUR ? self.at_
                                              : self.file_.size());
    return self.at_;
  }

  absl::string_view file_;
  std::string written_;
  size_t at_ = 0;
  bool ran_out_ = false;
  std::string error_;
  std::string warning_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

int SampleFormatOf(DataType type) {
  return IsFloat(type)    ? SAMPLEFORMAT_IEEEFP
         : IsSigned(type) ? SAMPLEFORMAT_INT
                          : SAMPLEFORMAT_UINT;
}

int PhotometricOf(const MemoryTiff& tiff) {
  return tiff.Field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
}

// Whether libtiff must turn the samples into colours, which it gives as 8-bit RGBA.
bool NeedsRendering(const MemoryTiff& tiff) {
  return PhotometricOf(tiff) == PHOTOMETRIC_PALETTE || PhotometricOf(tiff) == PHOTOMETRIC_YCBCR ||
         PhotometricOf(tiff) == PHOTOMETRIC_MINISWHITE ||
         tiff.Field<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1) < 8;
}

bool IsThumbnail(const MemoryTiff& tiff) {
  return TIFFCurrentDirectory(tiff.get()) > 0 &&
         (tiff.Field<uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0;
}

// How many images ImageJ says that the file has, or 0. Past 4 GiB it gives only the first a page.
int64_t ImageJCount(const MemoryTiff& tiff) {
  const char* description = tiff.Field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "");
  if (!absl::StartsWith(description, "ImageJ=")) return 0;
  for (absl::string_view line : absl::StrSplit(description, '\n')) {
    int64_t count = 0;
    if (absl::ConsumePrefix(&line, "images=") && absl::SimpleAtoi(line, &count)) return count;
  }
  return 0;
}

// How many samples tifffile says that a page stands for, if it gave the rest no pages; or 0.
double TifffileSamples(const MemoryTiff& tiff) {
  absl::string_view text = tiff.Field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "");
  constexpr absl::string_view kShape = R"("shape": [)";
  const size_t start = text.find(kShape);
  if (start == text.npos || !absl::StrContains(text, R"("truncated": true)")) return 0;
  text.remove_prefix(start + kShape.size());
  double samples = 1;
  for (absl::string_view side : absl::StrSplit(text.substr(0, text.find(']')), ',')) {
    uint32_t length = 0;
    if (!absl::SimpleAtoi(side, &length) || length == 0) return 0;
    samples *= length;
  }
  return samples;
}

// How many images a page's description counts. An editor may have left it out of date.
int64_t AnnouncedImages(const MemoryTiff& tiff, const ImageShape& shape) {
  const double images = TifffileSamples(tiff) / std::max<double>(shape.height, 1) /
                        std::max<double>(shape.width, 1) / std::max<double>(shape.channels, 1);
  return std::max(ImageJCount(tiff), static_cast<int64_t>(std::min<double>(images, INT32_MAX)));
}

// From this page's first sample to the end of the file, if further images could follow it there
// with no pages of their own. Otherwise empty.
absl::string_view RawTail(const MemoryTiff& tiff, absl::string_view file) {
  const uint64_t start = TIFFGetStrileOffset(tiff.get(), 0);
  const bool raw =
      tiff.Field<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_NONE &&
      TIFFIsTiled(tiff.get()) == 0 && TIFFCurrentDirOffset(tiff.get()) < start;
  return raw && start < file.size() ? file.substr(start) : "";
}

// Fills `stack` from images that lie back to back from a page's first sample on.
absl::Status ReadRawStack(const MemoryTiff& tiff, absl::string_view file, Tensor& stack) {
  if (NeedsRendering(tiff) ||
      (tiff.Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1) > 1 &&
       tiff.Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE)) {
    return Invalid("the TIFF is a stack with one page, in a palette or in separate planes; ",
                   "save it with a page for each image");
  }
  const absl::string_view samples = RawTail(tiff, file);
  if (samples.size() < stack.data.size()) {
    return Invalid("the TIFF is truncated: it ends at byte ", file.size());
  }
  std::memcpy(stack.data.data(), samples.data(), stack.data.size());
  if (TIFFIsByteSwapped(tiff.get()) == 0) return absl::OkStatus();
  const size_t size = SizeOf(stack.spec.dtype);
  for (size_t at = 0; at < stack.data.size(); at += size) {
    std::reverse(stack.data.data() + at, stack.data.data() + at + size);
  }
  return absl::OkStatus();
}

// Every writer would take such channels for ordinary grey, RGB or RGBA.
absl::Status CheckColours(const MemoryTiff& tiff) {
  switch (PhotometricOf(tiff)) {
    case PHOTOMETRIC_SEPARATED:
      return Invalid("the TIFF is in CMYK; grey and RGB are accepted");
    case PHOTOMETRIC_MINISWHITE:
      if (tiff.Field<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1) <= 8) return absl::OkStatus();
      return Invalid("the TIFF has white as zero in more than 8 bits; save it with black as zero");
    case PHOTOMETRIC_CIELAB:
    case PHOTOMETRIC_ICCLAB:
    case PHOTOMETRIC_ITULAB:
      return Invalid("the TIFF is in Lab colour; grey and RGB are accepted");
    default:
      return absl::OkStatus();
  }
}

absl::StatusOr<ImageShape> PageShape(const MemoryTiff& tiff) {
  RETURN_IF_ERROR(CheckColours(tiff));
  ImageShape shape{.height = tiff.Field<uint32_t>(TIFFTAG_IMAGELENGTH),
                   .width = tiff.Field<uint32_t>(TIFFTAG_IMAGEWIDTH)};
  if (tiff.Field<uint32_t>(TIFFTAG_IMAGEDEPTH, 1) != 1) {
    return Invalid("the TIFF has pages with depth; flat pages are accepted");
  }
  if (NeedsRendering(tiff)) {
    shape.channels = PhotometricOf(tiff) <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    return shape;
  }
  shape.channels = tiff.Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1);
  const size_t bits = tiff.Field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const int format = tiff.Field<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  for (const DataType type : kAllDataTypes) {
    shape.dtype = type;
    if (8 * SizeOf(type) == bits && SampleFormatOf(type) == format) return shape;
  }
  return Invalid("the TIFF has ", bits, "-bit samples of format ", format,
                 "; integers and floats of 8, 16, 32 or 64 bits are accepted");
}

absl::Status RenderPage(const MemoryTiff& tiff, const ImageShape& shape, std::byte* out) {
  const size_t pixels = shape.height * shape.width;
  const Bytes rgba = Bytes::Allocate(pixels * sizeof(uint32_t));
  // Asking for the file's own orientation keeps the rows as they are stored.
  if (TIFFReadRGBAImageOriented(
          tiff.get(), shape.width, shape.height, reinterpret_cast<uint32_t*>(rgba.data()),
          tiff.Field<uint16_t>(TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT), /*stop=*/1) == 0) {
    return tiff.Failure();
  }
  for (size_t i = 0; i < pixels; ++i) {
    std::memcpy(out + i * shape.channels, rgba.data() + i * sizeof(uint32_t), shape.channels);
  }
  return absl::OkStatus();
}

// A page is stored in blocks, which are strips or tiles, of all its channels or of one each.
absl::Status ReadPage(const MemoryTiff& tiff, const ImageShape& shape, size_t max_bytes,
                      std::byte* out) {
  const bool tiled = TIFFIsTiled(tiff.get()) != 0;
  const int64_t block_width = tiled ? tiff.Field<uint32_t>(TIFFTAG_TILEWIDTH) : shape.width;
  const int64_t block_height =
      tiled ? tiff.Field<uint32_t>(TIFFTAG_TILELENGTH)
            : std::min<int64_t>(tiff.Field(TIFFTAG_ROWSPERSTRIP, UINT32_MAX), shape.height);
  const int64_t planes =
      tiff.Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? shape.channels : 1;
  ASSIGN_OR_RETURN(
      const Array scratch,
      AllocateImage({shape.dtype, block_height, block_width, shape.channels / planes}, max_bytes));
  std::byte* const block = scratch.tensor.data.data();
  const size_t pixel_bytes = shape.channels * SizeOf(shape.dtype);
  const size_t part_bytes = pixel_bytes / planes;
  const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;

  uint32_t index = 0;
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t top = 0; top < shape.height; top += block_height) {
      for (int64_t left = 0; left < shape.width; left += block_width) {
        const int64_t rows = std::min(block_height, shape.height - top);
        const int64_t columns = std::min(block_width, shape.width - left);
        const auto size =
            static_cast<tmsize_t>((tiled ? block_height : rows) * block_width * part_bytes);
        if (read(tiff.get(), index++, block, size) != size) return tiff.Failure();
        const size_t run = planes == 1 ? columns : 1;
        for (int64_t y = 0; y < rows; ++y) {
          for (int64_t x = 0; x < columns; x += run) {
            std::memcpy(
                out + ((top + y) * shape.width + left + x) * pixel_bytes + plane * part_bytes,
                block + (y * block_width + x) * part_bytes, run * part_bytes);
          }
        }
      }
    }
  }
  return absl::OkStatus();
}

// Calls `visit` with each page that is not a thumbnail.
absl::Status ForEachPage(absl::string_view file, size_t max_bytes,
                         const std::function<absl::Status(const MemoryTiff&)>& visit) {
  // "c" leaves one large strip whole, so that a short one is noticed.
  const MemoryTiff tiff(file, "rmc", max_bytes);
  if (tiff.get() == nullptr) return tiff.Failure();
  for (bool more = true; more;) {
    if (!IsThumbnail(tiff)) RETURN_IF_ERROR(visit(tiff));
    ASSIGN_OR_RETURN(more, tiff.NextPage());
  }
  return absl::OkStatus();
}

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

absl::StatusOr<Array> ParseTiff(absl::string_view file, size_t max_bytes) {
  ImageShape page;
  int64_t pages = 0;
  int64_t announced = 0;
  bool has_raw_tail = false;
  bool has_short_series = false;
  bool rgb = false;
  RETURN_IF_ERROR(ForEachPage(file, max_bytes, [&](const MemoryTiff& tiff) -> absl::Status {
    ASSIGN_OR_RETURN(const ImageShape shape, PageShape(tiff));
    if (++pages > 1 && shape != page) {
      return Invalid("page ", pages, " of the TIFF differs from page 1 in size or type");
    }
    page = shape;
    const int64_t images = AnnouncedImages(tiff, shape);
    announced = std::max(announced, images);
    has_short_series |= images > 1 && TifffileSamples(tiff) > 0;
    // In floating point, as the sides are not yet known to be sane.
    has_raw_tail = RawTail(tiff, file).size() >=
                   2.0 * shape.height * shape.width * shape.channels * SizeOf(shape.dtype);
    rgb = PhotometricOf(tiff) == PHOTOMETRIC_RGB || NeedsRendering(tiff);
    return absl::OkStatus();
  }));
  if (has_short_series && pages > 1) {
    return Invalid("the TIFF has several series, of which one has a page only for its first ",
                   "image; save it with a page for each image");
  }
  const bool is_raw_stack = pages == 1 && announced > 1 && has_raw_tail;
  ImageShape stack = page;
  stack.pages = is_raw_stack ? announced : pages;
  ASSIGN_OR_RETURN(Array image, AllocateImage(stack, max_bytes));
  if (!rgb) image.labels.clear();
  if (announced > stack.pages) {
    image.notes.push_back(
        absl::StrCat("read only ", pages, " of the ", announced,
                     " images that the description counts; the file holds no others"));
  }
  std::byte* next = image.tensor.data.data();
  RETURN_IF_ERROR(ForEachPage(file, max_bytes, [&](const MemoryTiff& tiff) {
    if (is_raw_stack) return ReadRawStack(tiff, file, image.tensor);
    std::byte* out = std::exchange(next, next + image.tensor.data.size() / pages);
    return NeedsRendering(tiff) ? RenderPage(tiff, page, out)
                                : ReadPage(tiff, page, max_bytes, out);
  }));
  return image;
}

absl::StatusOr<Encoded> EncodeTiff(const Tensor& tensor) {
  TensorSpec page = tensor.spec;
  int64_t pages = 1;
  if (page.rank() == 4 || (page.rank() == 3 && page.shape[2] > 4)) {
    pages = page.shape[0];
    page.shape.erase(page.shape.begin());
  }
  const std::optional<ImageShape> shape = ImageShape::Of(page, INT32_MAX);
  if (!shape || shape->channels > 4 || pages == 0) {
    return Invalid("TIFF holds pages of [height, width] with 1 to 4 channels, but this is ",
                   tensor.spec.ToString(), "; write .npy");
  }
  // "8" is BigTIFF, for offsets that may pass 32 bits.
  MemoryTiff tiff("", tensor.data.size() + pages * kKiB > 3 * kGiB ? "w8" : "w", /*max_bytes=*/0);
  if (tiff.get() == nullptr) return tiff.Failure();
  for (int64_t i = 0; i < pages; ++i) {
    RETURN_IF_ERROR(WritePage(tiff, *shape, tensor.data.data() + i * page.bytes()));
  }
  return Encoded{Bytes::Own(std::move(tiff).Take())};
}

}  // namespace clserve::cli
