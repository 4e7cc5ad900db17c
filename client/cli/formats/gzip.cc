#include "client/cli/formats/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "client/program/disk.h"
#include "common/status_macros.h"

namespace clserve::cli {

bool IsGzip(absl::string_view file) { return absl::StartsWith(file, "\x1f\x8b"); }

absl::StatusOr<Bytes> Gunzip(absl::string_view file, size_t max_bytes) {
  constexpr int kExpectGzipHeader = 16;
  // zlib counts bytes in 32 bits.
  constexpr size_t kStepBytes = kMiB;
  z_stream stream = {};
  if (inflateInit2(&stream, MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  size_t expanded = 0;
  bool done = false;
  return ReadToEnd([&](char* out, size_t room) -> absl::StatusOr<size_t> {
    stream.next_out = reinterpret_cast<Bytef*>(out);
    room = stream.avail_out = std::min(room, kStepBytes);
    while (!done && stream.avail_out > 0) {
      stream.next_in = reinterpret_cast<const Bytef*>(file.data());
      const size_t offered = stream.avail_in = std::min(file.size(), kStepBytes);
      const int result = inflate(&stream, Z_NO_FLUSH);
      file.remove_prefix(offered - stream.avail_in);
      if (result == Z_BUF_ERROR) return Invalid("the gzip file is truncated");
      if (result == Z_STREAM_END) {
        // Another member may follow, or zeros that pad the file.
        done = file.find_first_not_of('\0') == file.npos;
        inflateReset(&stream);
      } else if (result != Z_OK) {
        return Invalid("the gzip file is damaged: ",
                       stream.msg != nullptr ? stream.msg : zError(result));
      }
    }
    expanded += room - stream.avail_out;
    if (expanded <= max_bytes) return room - stream.avail_out;
    return Invalid("it expands to more than ", FormatBytes(max_bytes), "; unpack it with gunzip");
  });
}

}  // namespace clserve::cli
