#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>

// libjpeg's headers need <cstdio> before them, and each other in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/image/image.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr int kJpegQuality = 95;
// Real files have about ten scans. Thousands would only make decoding slow.
constexpr int kMostScans = 500;
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kMultiPictureMarker = JPEG_APP0 + 2;

// Whether a warning leaves every pixel as it was encoded. After the others, libjpeg would make up
// what it lacks.
bool IsHarmless(const jpeg_decompress_struct& codec) {
  const int code = codec.err->msg_code;
  if (code != JWRN_EXTRANEOUS_DATA) return code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
  // Cameras leave a few stray bytes, or zeros, after a scan. More mean that damage ended it early.
  constexpr size_t kMostStrayBytes = 16;
  const size_t count = codec.err->msg_parm.i[0];
  if (codec.input_scan_number == 0) return true;
  const absl::string_view stray(reinterpret_cast<const char*>(codec.src->next_input_byte) - count,
                                count);
  return count <= kMostStrayBytes || stray.find_first_not_of('\0', kMostStrayBytes) == stray.npos;
}

// Turns libjpeg's errors and harmful warnings into a status.
class JpegErrors : public jpeg_error_mgr {
 public:
  JpegErrors() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = Fail;
    emit_message = [](j_common_ptr codec, int level) {
      const bool is_warning = level < 0;
      if (is_warning &&
          !(codec->is_decompressor && IsHarmless(*reinterpret_cast<j_decompress_ptr>(codec)))) {
        Fail(codec);
      }
    };
  }

  // A failure jumps out of `calls`, so they must make no object that has a destructor.
  template <typename Calls>
  absl::Status Try(Calls calls) {
    if (setjmp(escape_) != 0) return Invalid("JPEG: ", message_);
    calls();
    return absl::OkStatus();
  }

  [[noreturn]] static void Fail(j_common_ptr codec) {
    auto& self = *static_cast<JpegErrors*>(codec->err);
    self.format_message(codec, self.message_);
    std::longjmp(self.escape_, 1);
  }

 private:
  std::jmp_buf escape_ = {};
  char message_[JMSG_LENGTH_MAX] = {};
};

void LimitScans(j_common_ptr codec) {
  const int scans = reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number;
  if (scans > kMostScans) ERREXIT1(codec, JERR_BAD_SCAN_SCRIPT, scans);
}

// What follows `name` in the first saved segment that starts with it, or nothing.
absl::string_view FindSegment(const jpeg_decompress_struct& codec, absl::string_view name) {
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    absl::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (absl::ConsumePrefix(&data, name)) return data;
  }
  return "";
}

}  // namespace

absl::StatusOr<Array> ParseJpeg(absl::string_view file, size_t max_bytes) {
  JpegErrors errors;
  jpeg_progress_mgr progress = {.progress_monitor = LimitScans};
  jpeg_decompress_struct codec = {.err = &errors};
  const absl::Cleanup destroy = [&] { jpeg_destroy_decompress(&codec); };
  const auto attempt = [&](auto calls) {
    absl::Status status = errors.Try(calls);
    if (status.ok() || errors.msg_code != JWRN_JPEG_EOF) return status;
    return Invalid("the JPEG is truncated: it ends at byte ", file.size());
  };
  RETURN_IF_ERROR(attempt([&] {
    jpeg_create_decompress(&codec);
    codec.progress = &progress;
    jpeg_mem_src(&codec, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&codec, kExifMarker, UINT16_MAX);
    jpeg_save_markers(&codec, kMultiPictureMarker, /*length_limit=*/8);
    jpeg_read_header(&codec, /*require_image=*/TRUE);
  }));
  if (codec.out_color_space != JCS_GRAYSCALE && codec.out_color_space != JCS_RGB) {
    return Invalid("the JPEG is in CMYK or unknown colours; grey and RGB are accepted");
  }
  const ImageShape shape{DataType::kUint8, codec.image_height, codec.image_width,
                         codec.num_components};
  ASSIGN_OR_RETURN(Array image, AllocateImage(shape, max_bytes));
  const int orientation = ExifOrientation(FindSegment(codec, {"Exif\0\0", 6}));
  if (!FindSegment(codec, {"MPF\0", 4}).empty()) {
    image.notes.emplace_back("read the main picture, and not the previews or other views after it");
  }
  RETURN_IF_ERROR(attempt([&] {
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      JSAMPROW row =
          &image.tensor.As<uint8_t>()[codec.output_scanline * shape.width * shape.channels];
      jpeg_read_scanlines(&codec, &row, 1);
    }
    jpeg_finish_decompress(&codec);
  }));
  TurnUpright(orientation, image);
  return image;
}

absl::StatusOr<Encoded> EncodeJpeg(const Tensor& tensor) {
  const std::optional<ImageShape> shape = ImageShape::Of(tensor.spec, JPEG_MAX_DIMENSION);
  if (!shape || shape->dtype != DataType::kUint8 ||
      (shape->channels != 1 && shape->channels != 3)) {
    return Invalid("JPEG holds uint8 [height, width] with 1 or 3 channels and sides up to ",
                   JPEG_MAX_DIMENSION, ", but this is ", tensor.spec.ToString(),
                   "; write .npy, .png or .tiff");
  }
  JpegErrors errors;
  jpeg_compress_struct codec = {.err = &errors};
  const absl::Cleanup destroy = [&] { jpeg_destroy_compress(&codec); };
  unsigned char* data = nullptr;
  unsigned long size = 0;
  RETURN_IF_ERROR(errors.Try([&] {
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &data, &size);
    codec.image_height = shape->height;
    codec.image_width = shape->width;
    codec.input_components = shape->channels;
    codec.in_color_space = shape->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, kJpegQuality, /*force_baseline=*/TRUE);
    // Colour keeps the full resolution.
    codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&codec, /*write_all_tables=*/TRUE);
    while (codec.next_scanline < codec.image_height) {
      JSAMPROW row = &tensor.As<uint8_t>()[codec.next_scanline * shape->width * shape->channels];
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  }));
  return Encoded{{std::shared_ptr<void>(data, std::free), data, size}};
}

}  // namespace clserve::cli
