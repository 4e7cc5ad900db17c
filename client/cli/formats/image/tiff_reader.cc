#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "client/cli/formats/image/image.h"
#include "client/cli/formats/image/memory_tiff.h"
#include "client/cli/formats/image/tiff_description.h"
#include "client/program/text.h"
#include "common/arithmetic.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

int PhotometricOf(const MemoryTiff& tiff) {
  return tiff.Field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
}

size_t BitsOf(const MemoryTiff& tiff) { return tiff.Field<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1); }

// YCbCr is how compression stores RGB, and libtiff decodes it. All other samples are data, to
// which no palette or polarity is applied.
bool IsYCbCr(const MemoryTiff& tiff) { return PhotometricOf(tiff) == PHOTOMETRIC_YCBCR; }

// From this page's first sample to the end of the file, if further images could follow it there
// with no pages of their own. Otherwise empty.
absl::string_view RawTail(const MemoryTiff& tiff) {
  const uint64_t start = TIFFGetStrileOffset(tiff.get(), 0);
  const bool raw =
      tiff.Field<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_NONE &&
      TIFFIsTiled(tiff.get()) == 0 && TIFFCurrentDirOffset(tiff.get()) < start;
  return raw && start < tiff.file().size() ? tiff.file().substr(start) : "";
}

// Fills `stack` from images that lie back to back from a page's first sample on.
absl::Status ReadRawStack(const MemoryTiff& tiff, const Tensor& stack) {
  if (IsYCbCr(tiff) || BitsOf(tiff) % 8 != 0 ||
      (tiff.Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1) > 1 &&
       tiff.Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE)) {
    return Invalid("the TIFF is a stack with one page, in packed bits or in separate planes; ",
                   "save it with a page for each image");
  }
  const absl::string_view samples = RawTail(tiff);
  if (samples.size() < stack.data.size()) {
    return Invalid("the TIFF is truncated: it ends at byte ", tiff.file().size());
  }
  std::memcpy(stack.data.data(), samples.data(), stack.data.size());
  if (TIFFIsByteSwapped(tiff.get()) == 0) return absl::OkStatus();
  const size_t size = SizeOf(stack.spec.dtype);
  for (size_t at = 0; at < stack.data.size(); at += size) {
    std::reverse(stack.data.data() + at, stack.data.data() + at + size);
  }
  return absl::OkStatus();
}

// Refuses CMYK and Lab, since their channels would be written out as if they were RGB or RGBA.
absl::Status CheckColours(const MemoryTiff& tiff) {
  switch (PhotometricOf(tiff)) {
    case PHOTOMETRIC_SEPARATED:
      return Invalid("the TIFF is in CMYK; grey and RGB are accepted");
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
  shape.channels = IsYCbCr(tiff) ? 3 : tiff.Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1);
  if (IsYCbCr(tiff)) return shape;
  const int format = tiff.Field<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  const size_t bits = BitsOf(tiff);
  const size_t unpacked_bits =
      format == SAMPLEFORMAT_UINT && bits < 16 ? RoundUp<size_t>(bits, 8) : bits;
  for (const DataType type : kAllDataTypes) {
    shape.dtype = type;
    if (8 * SizeOf(type) == unpacked_bits && SampleFormatOf(type) == format) return shape;
  }
  return Invalid("the TIFF has ", bits, "-bit samples of format ", format,
                 "; unsigned integers of up to 16 bits, and integers and floats of 8, 16, 32 or 64 "
                 "bits, are accepted");
}

absl::Status ReadYCbCrPage(const MemoryTiff& tiff, const ImageShape& shape, std::byte* out) {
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

// Widens rows of samples that are packed from the highest bit on, each row from a new byte. Grey
// of fewer than 8 bits is scaled to 0 to 255, as PNG's is; the indices of a palette are not.
void UnpackRows(const MemoryTiff& tiff, const std::byte* packed, int64_t rows, int64_t row_samples,
                std::byte* out) {
  const size_t bits = BitsOf(tiff);
  const uint32_t largest = (1U << bits) - 1;
  const bool scaled = bits == 1 || PhotometricOf(tiff) != PHOTOMETRIC_PALETTE;
  std::array<uint8_t, 128> narrow = {};
  for (uint32_t i = 0; bits < 8 && i <= largest; ++i) narrow[i] = scaled ? i * 255 / largest : i;
  for (int64_t row = 0; row < rows; ++row) {
    uint32_t window = 0;
    size_t unused_bits = 0;
    for (int64_t i = 0; i < row_samples; ++i) {
      for (; unused_bits < bits; unused_bits += 8) {
        window = window << 8 | static_cast<uint8_t>(*packed++);
      }
      unused_bits -= bits;
      const uint32_t sample = window >> unused_bits & largest;
      *out++ = static_cast<std::byte>(bits < 8 ? narrow[sample] : sample);
      if (bits > 8) *out++ = static_cast<std::byte>(sample >> 8);
    }
  }
}

// A page is stored in blocks, which are strips or tiles, of all its channels or of one each. This
// cuts them into `parts` runs, and reads one.
absl::Status ReadPage(const MemoryTiff& tiff, const ImageShape& shape, size_t max_bytes,
                      size_t part, size_t parts, std::byte* out) {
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
  const size_t pixel_bytes = shape.channels * SizeOf(shape.dtype);
  const size_t plane_bytes = pixel_bytes / planes;
  const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  const bool in_place = !tiled && planes == 1;
  if (scratch.tensor.data.size() == 0) return Invalid("the TIFF has strips or tiles of no size");
  const int64_t row_samples = block_width * shape.channels / planes;
  const bool is_packed = BitsOf(tiff) % 8 != 0;
  const Bytes packed = is_packed ? Bytes::Allocate(scratch.tensor.data.size()) : Bytes();
  const int64_t across = CeilDiv(shape.width, block_width);
  const int64_t down = CeilDiv(shape.height, block_height);
  const size_t blocks = planes * down * across;

  for (size_t index = blocks * part / parts; index < blocks * (part + 1) / parts; ++index) {
    const int64_t top = index / across % down * block_height;
    const int64_t left = index % across * block_width;
    const int64_t rows = std::min(block_height, shape.height - top);
    const int64_t columns = std::min(block_width, shape.width - left);
    std::byte* const corner =
        out + (top * shape.width + left) * pixel_bytes + index / across / down * plane_bytes;
    std::byte* const block = in_place ? corner : scratch.tensor.data.data();
    const auto size = static_cast<tmsize_t>((tiled ? block_height : rows) *
                                            CeilDiv<size_t>(row_samples * BitsOf(tiff), 8));
    if (read(tiff.get(), index, is_packed ? packed.data() : block, size) != size) {
      return tiff.Failure();
    }
    if (is_packed) UnpackRows(tiff, packed.data(), rows, row_samples, block);
    if (in_place) continue;
    const size_t run = planes == 1 ? columns : 1;
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; x += run) {
        std::memcpy(corner + (y * shape.width + x) * pixel_bytes,
                    block + (y * block_width + x) * plane_bytes, run * plane_bytes);
      }
    }
  }
  return absl::OkStatus();
}

// Calls `visit` with each page and its number, from 0.
absl::Status ForEachPage(absl::string_view file, size_t max_bytes,
                         const std::function<absl::Status(const MemoryTiff&, size_t)>& visit) {
  const MemoryTiff tiff(file, max_bytes);
  if (tiff.get() == nullptr) return tiff.Failure();
  size_t number = 0;
  do {
    RETURN_IF_ERROR(visit(tiff, number++));
    if (TIFFLastDirectory(tiff.get()) != 0) return absl::OkStatus();
  } while (TIFFReadDirectory(tiff.get()) != 0);
  return tiff.Failure();
}

// The pages of a file that hold its image, which are all alike.
struct Pages {
  std::vector<size_t> numbers;
  // How many smaller copies were left out, though the file does not mark them as such.
  size_t thumbnails = 0;
  // The rest is taken from the first page.
  ImageShape shape;
  std::string description;
  int orientation = ORIENTATION_TOPLEFT;
  bool is_rgb = false;
  bool has_planes = false;
  bool has_room_for_more = false;
};

// Whether a page has at most half the sides of `image`, in the same proportion, and has samples
// for display or of the image's own kind.
bool LooksLikeThumbnail(const MemoryTiff& tiff, const ImageShape& image) {
  const absl::StatusOr<ImageShape> page = PageShape(tiff);
  if (page.ok() && page->dtype != DataType::kUint8 &&
      (page->dtype != image.dtype || page->channels != image.channels)) {
    return false;
  }
  const double height = tiff.Field<uint32_t>(TIFFTAG_IMAGELENGTH);
  const double width = tiff.Field<uint32_t>(TIFFTAG_IMAGEWIDTH);
  return width < image.width && 2 * height <= image.height + 1 && 2 * width <= image.width + 1 &&
         std::fabs(height * image.width - width * image.height) <= image.width + image.height;
}

// Whether the file marks a page as a preview or a mask of an image that it holds elsewhere.
bool IsMarkedAsCopy(const MemoryTiff& tiff, size_t number) {
  uint16_t children = 0;
  uint64_t* offsets = nullptr;
  TIFFGetField(tiff.get(), TIFFTAG_SUBIFD, &children, &offsets);
  const bool is_alone = number == 0 && TIFFLastDirectory(tiff.get()) != 0 && children == 0;
  return !is_alone &&
         (tiff.Field<uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0;
}

absl::Status AddPage(const MemoryTiff& tiff, size_t number, Pages& pages) {
  if (IsMarkedAsCopy(tiff, number)) return absl::OkStatus();
  if (!pages.numbers.empty() && LooksLikeThumbnail(tiff, pages.shape)) {
    ++pages.thumbnails;
    return absl::OkStatus();
  }
  const int orientation = tiff.Field<uint16_t>(TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
  const char* description = tiff.Field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "");
  ASSIGN_OR_RETURN(const ImageShape shape, PageShape(tiff));
  if (pages.numbers.empty()) {
    // In floating point, as the sides are not yet known to be sane.
    const double page_bytes = 1.0 * shape.height * shape.width * shape.channels * BitsOf(tiff) / 8;
    pages = {.shape = shape,
             .description = description,
             .orientation = orientation,
             .is_rgb = PhotometricOf(tiff) == PHOTOMETRIC_RGB || IsYCbCr(tiff),
             .has_planes = tiff.Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE,
             .has_room_for_more = RawTail(tiff).size() >= 2 * page_bytes};
  } else if (shape != pages.shape || orientation != pages.orientation) {
    return Invalid("page ", number + 1, " of the TIFF differs from page ", pages.numbers[0] + 1,
                   " in size, type or orientation; save it in a file of its own");
  } else if (HasOnlyFirstPage(description) ||
             (pages.numbers.size() == 1 && HasOnlyFirstPage(pages.description))) {
    return Invalid("the TIFF has several series, of which one has a page only for its first ",
                   "image; save it with a page for each image");
  }
  pages.numbers.push_back(number);
  return absl::OkStatus();
}

// Each thread opens the file, and reads its part of every page.
absl::Status ReadPages(absl::string_view file, const Pages& pages, size_t max_bytes,
                       const Bytes& pixels) {
  const size_t threads = ThreadsFor(pixels.size(), kMiB);
  const size_t count = pages.numbers.size();
  std::vector<absl::Status> outcomes(threads);
  InParallel(threads, [&](size_t thread) {
    size_t done = 0;
    outcomes[thread] = ForEachPage(file, max_bytes, [&](const MemoryTiff& tiff, size_t number) {
      if (done == count || number != pages.numbers[done]) return absl::OkStatus();
      std::byte* const out = pixels.data() + done * (pixels.size() / count);
      // A thread takes another part of each page, so all have work even if a page is one block.
      const size_t part = (thread + done++) % threads;
      if (!IsYCbCr(tiff)) return ReadPage(tiff, pages.shape, max_bytes, part, threads, out);
      return part == 0 ? ReadYCbCrPage(tiff, pages.shape, out) : absl::OkStatus();
    });
  });
  for (const absl::Status& outcome : outcomes) RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

// Turns [..., height, width, channels] into a stack of grey images, [..., channels, height, width].
Array WithChannelsFirst(const Array& image) {
  TensorSpec spec = image.tensor.spec;
  const auto end = spec.shape.end();
  const size_t channels = end[-1];
  const size_t pixels = end[-3] * end[-2];
  std::rotate(end - 3, end - 1, end);
  const Tensor stack = Tensor::Allocate(spec);
  ForEachRun(spec.elements() / channels, spec.bytes(), [&](size_t first, size_t last) {
    VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
      const T* in = image.tensor.As<T>().data() + first * channels;
      for (size_t i = first; i < last; ++i) {
        T* const out = stack.As<T>().data() + i / pixels * pixels * channels + i % pixels;
        for (size_t channel = 0; channel < channels; ++channel) out[channel * pixels] = *in++;
      }
    });
  });
  return {.tensor = stack, .notes = image.notes};
}

}  // namespace

absl::StatusOr<Array> ParseTiff(absl::string_view file, size_t max_bytes) {
  Pages pages;
  RETURN_IF_ERROR(ForEachPage(file, max_bytes, [&](const MemoryTiff& tiff, size_t number) {
    return AddPage(tiff, number, pages);
  }));
  const int64_t count = std::ssize(pages.numbers);
  if (count == 0) {
    return Invalid(
        "the TIFF's pages are only previews, as in a camera's raw file; export the image");
  }
  ImageShape shape = pages.shape;
  shape.stack = DescribedStack(pages.description, shape);
  const int64_t described = TensorSpec{.shape = shape.stack}.elements();
  // Past 4 GiB, ImageJ gives only the first image a page.
  const bool is_raw_stack = count == 1 && described > 1 && pages.has_room_for_more;
  // An editor may have left the description out of date.
  if (!is_raw_stack && described != count) shape.stack = count > 1 ? Shape{count} : Shape();

  ASSIGN_OR_RETURN(Array image, AllocateImage(shape, max_bytes));
  if (!pages.is_rgb) image.names.clear();
  if (!is_raw_stack && described > count) {
    image.notes.push_back(
        absl::StrCat("read only ", count, " of the ", described,
                     " images that the description counts; the file holds no others"));
  }
  if (pages.thumbnails > 0)
    image.notes.push_back("left out " + Counted(pages.thumbnails, "thumbnail"));
  const auto read_stack = [&](const MemoryTiff& tiff, size_t number) {
    return number == pages.numbers[0] ? ReadRawStack(tiff, image.tensor) : absl::OkStatus();
  };
  RETURN_IF_ERROR(is_raw_stack ? ForEachPage(file, max_bytes, read_stack)
                               : ReadPages(file, pages, max_bytes, image.tensor.data));
  if (pages.has_planes && DescribesChannelsFirst(pages.description, shape)) {
    image = WithChannelsFirst(image);
  }
  TurnUpright(pages.orientation, image);
  return image;
}

}  // namespace clserve::cli
