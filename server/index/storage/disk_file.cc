#include "server/index/storage/disk_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "common/status_macros.h"

namespace clserve {
namespace {

absl::StatusCode CodeOfDiskError(int error) {
  switch (error) {
    case ENOENT:
      return absl::StatusCode::kNotFound;
    case EEXIST:
      return absl::StatusCode::kAlreadyExists;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return absl::StatusCode::kResourceExhausted;
    case ESTALE:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
      return absl::StatusCode::kUnavailable;
    // Not PERMISSION_DENIED, which would blame the caller's credentials.
    case EACCES:
    case EPERM:
    case EROFS:
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kInternal;
  }
}

absl::StatusOr<DiskFile::Facts> FactsOf(int descriptor, int sync_flag) {
  struct statx facts {};
  constexpr unsigned kWanted = STATX_TYPE | STATX_MODE | STATX_SIZE | STATX_MTIME;
  if (statx(descriptor, "", AT_EMPTY_PATH | sync_flag, kWanted, &facts) != 0) {
    return DiskError(errno, "examine a file");
  }
  if (!S_ISREG(facts.stx_mode)) return absl::DataLossError("it is not a regular file");
  constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
  const uint64_t modified =
      facts.stx_mtime.tv_sec * kNanosecondsPerSecond + facts.stx_mtime.tv_nsec;
  return DiskFile::Facts{facts.stx_size, static_cast<int64_t>(modified), facts.stx_mode};
}

}  // namespace

absl::Status DiskError(int error, absl::string_view action) {
  return {CodeOfDiskError(error),
          absl::StrCat("cannot ", action, ": ", std::generic_category().message(error))};
}

absl::StatusOr<DiskFile::Facts> DiskFile::Examine() const {
  return FactsOf(descriptor_.get(), AT_STATX_SYNC_AS_STAT);
}

absl::StatusOr<DiskFile::Facts> DiskFile::ExamineCached() const {
  return FactsOf(descriptor_.get(), AT_STATX_DONT_SYNC);
}

void DiskFile::CloseToOthers(const Facts& facts) const {
  if ((facts.mode & S_IRWXO) != 0) fchmod(descriptor_.get(), facts.mode & (S_IRWXU | S_IRWXG));
}

absl::Status DiskFile::Read(size_t offset, const Bytes& target) const {
  for (size_t done = 0; done < target.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(descriptor_.get(), target.data() + done, target.size() - done, offset + done));
    if (count < 0) return DiskError(errno, "read from the disk");
    if (count == 0) return absl::DataLossError("it ends early");
    done += count;
  }
  return absl::OkStatus();
}

absl::Status DiskFile::Write(size_t offset, absl::string_view data) const {
  for (size_t done = 0; done < data.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pwrite(descriptor_.get(), data.data() + done, data.size() - done, offset + done));
    if (count < 0) return DiskError(errno, "write to the disk");
    done += count;
  }
  return absl::OkStatus();
}

void DiskFile::StartSync(size_t offset, size_t size) const {
  // Sync reports whatever goes wrong.
  sync_file_range(descriptor_.get(), offset, size, SYNC_FILE_RANGE_WRITE);
}

absl::Status DiskFile::Sync() const {
  if (TEMP_FAILURE_RETRY(fsync(descriptor_.get())) != 0)
    return DiskError(errno, "sync to the disk");
  return absl::OkStatus();
}

absl::StatusOr<size_t> DiskFile::FreeBytes() const {
  struct statvfs facts {};
  if (fstatvfs(descriptor_.get(), &facts) != 0) return DiskError(errno, "examine the disk");
  // A file system with no fixed size reports no blocks at all.
  return facts.f_blocks == 0 ? SIZE_MAX : facts.f_bavail * facts.f_frsize;
}

}  // namespace clserve
