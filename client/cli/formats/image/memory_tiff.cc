#include "client/cli/formats/image/memory_tiff.h"

#include <cstdio>
#include <cstring>

#include "common/arithmetic.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

int KeepMessage(TIFF* /*tiff*/, void* message, const char* /*module*/, const char* format,
                va_list arguments) {
  char text[256];
  std::vsnprintf(text, sizeof(text), format, arguments);
  *static_cast<std::string*>(message) = text;
  return 1;
}

}  // namespace

// "c" leaves one large strip whole, so that a short one is noticed.
MemoryTiff::MemoryTiff(absl::string_view file, size_t max_bytes) : file_(file) {
  Open("rmc", max_bytes);
}

// "8" is BigTIFF, for offsets that may pass 32 bits.
MemoryTiff::MemoryTiff(Bytes room) : room_(std::move(room)) {
  Open(room_.size() > UINT32_MAX ? "w8" : "w", /*max_bytes=*/0);
}

void MemoryTiff::Open(const char* mode, size_t max_bytes) {
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
      TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), static_cast<tmsize_t>(max_bytes));
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), KeepMessage, &error_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), KeepMessage, &warning_);
  tiff_.reset(TIFFClientOpenExt(
      "TIFF", mode, this, Read, Write, Seek, [](void* /*self*/) { return 0; },
      [](void* self) -> toff_t { return static_cast<MemoryTiff*>(self)->file_.size(); }, nullptr,
      nullptr, options.get()));
}

absl::Status MemoryTiff::Failure() const {
  if (ran_out_) return Invalid("the TIFF is truncated: it ends at byte ", file_.size());
  return Invalid("TIFF: ", error_.empty() ? warning_ : error_);
}

Bytes MemoryTiff::Close() && {
  tiff_.reset();
  return room_.Sub(0, file_.size());
}

tmsize_t MemoryTiff::Read(void* handle, void* data, tmsize_t size) {
  auto& self = *static_cast<MemoryTiff*>(handle);
  const size_t count =
      self.file_.copy(static_cast<char*>(data), size, std::min(self.at_, self.file_.size()));
  self.ran_out_ |= count < static_cast<size_t>(size);
  self.at_ += count;
  return static_cast<tmsize_t>(count);
}

tmsize_t MemoryTiff::Write(void* handle, void* data, tmsize_t size) {
  auto& self = *static_cast<MemoryTiff*>(handle);
  if (!RangeFits(self.at_, size, self.room_.size())) return -1;
  const size_t end = self.file_.size();
  if (self.at_ > end) std::memset(self.room_.data() + end, 0, self.at_ - end);
  std::memcpy(self.room_.data() + self.at_, data, size);
  self.at_ += size;
  self.file_ = self.room_.view().substr(0, std::max(end, self.at_));
  return size;
}

toff_t MemoryTiff::Seek(void* handle, toff_t offset, int whence) {
  auto& self = *static_cast<MemoryTiff*>(handle);
  self.at_ = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? self.at_ : self.file_.size());
  return self.at_;
}

}  // namespace clserve::cli
