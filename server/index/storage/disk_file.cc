#include "server/index/storage/disk_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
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

}  // namespace

absl::Status DiskError(int error, absl::string_view action) {
  return {CodeOfDiskError(error),
          absl::StrCat("cannot ", action, ": ", std::generic_category().message(error))};
}

absl::StatusOr<DiskFile> DiskFile::Open(const std::filesystem::path& path, int flags) {
  const int descriptor = TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (descriptor < 0) return DiskError(errno, "open a file");
  return DiskFile(descriptor);
}

absl::StatusOr<size_t> DiskFile::Size() const {
  struct stat facts {};
  if (fstat(descriptor_.get(), &facts) != 0) return DiskError(errno, "examine a file");
  if (!S_ISREG(facts.st_mode)) return absl::DataLossError("it is not a regular file");
  return static_cast<size_t>(facts.st_size);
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

absl::Status DiskFile::Sync() const {
  if (TEMP_FAILURE_RETRY(fsync(descriptor_.get())) != 0)
    return DiskError(errno, "sync to the disk");
  return absl::OkStatus();
}

absl::Status DiskFile::Lock() const {
  if (TEMP_FAILURE_RETRY(flock(descriptor_.get(), LOCK_EX)) != 0)
    return DiskError(errno, "lock a file");
  return absl::OkStatus();
}

absl::Status SyncDirectory(const std::filesystem::path& directory) {
  ASSIGN_OR_RETURN(const DiskFile file, DiskFile::Open(directory, O_RDONLY | O_DIRECTORY));
  return file.Sync();
}

absl::Status MakeDirectories(const std::filesystem::path& directory) {
  std::error_code ignored;
  if (std::filesystem::is_directory(directory, ignored)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(directory.parent_path()));
  // Another server may be making it too, which this call allows.
  std::error_code error;
  std::filesystem::create_directory(directory, error);
  if (error)
    return DiskError(error.value() == EEXIST ? ENOTDIR : error.value(), "make a directory");
  return SyncDirectory(directory.parent_path());
}

}  // namespace clserve
