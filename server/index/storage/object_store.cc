#include "server/index/storage/object_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

namespace fs = std::filesystem;

// The umask may take more away.
constexpr mode_t kFileMode = 0660;
constexpr mode_t kFolderMode = 0770;

// With `make`, a missing folder is made, durably. Another server may be making it too.
absl::StatusOr<DiskFile> OpenFolder(const DiskFile& parent, const std::string& name, bool make) {
  const auto open_it = [&] {
    return openat(parent.descriptor(), name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  };
  int descriptor = open_it();
  if (descriptor < 0 && errno == ENOENT && make) {
    if (mkdirat(parent.descriptor(), name.c_str(), kFolderMode) != 0 && errno != EEXIST) {
      return DiskError(errno, "make a directory");
    }
    RETURN_IF_ERROR(parent.Sync());
    descriptor = open_it();
  }
  if (descriptor < 0) return DiskError(errno, "open a directory");
  return DiskFile(descriptor);
}

// `directory` is absolute.
absl::StatusOr<DiskFile> OpenDirectory(const fs::path& directory, bool make) {
  absl::StatusOr<DiskFile> opened = OpenFolder(DiskFile(), directory, /*make=*/false);
  if (!make || !absl::IsNotFound(opened.status())) return opened;
  ASSIGN_OR_RETURN(const DiskFile parent, OpenDirectory(directory.parent_path(), make));
  // A path that ends in a slash has an empty last part.
  return OpenFolder(parent, directory.has_filename() ? directory.filename() : ".", make);
}

}  // namespace

absl::StatusOr<ObjectStore> ObjectStore::InDirectory(const fs::path& directory,
                                                     Interceptor interceptor) {
  std::error_code error;
  fs::path absolute = fs::absolute(directory, error);
  const absl::Status made =
      error ? DiskError(error.value(), "find it") : OpenDirectory(absolute, true).status();
  if (made.ok()) return ObjectStore(std::move(absolute), std::move(interceptor));
  return absl::FailedPreconditionError(
      absl::StrCat("the data directory '", directory.string(), "': ", made.message()));
}

// An NFS client remembers for up to a minute what a name led to, or that it led nowhere, but checks
// that memory against the server whenever the name's directory is opened. So each is opened anew.
absl::StatusOr<ObjectStore::Place> ObjectStore::Locate(absl::string_view key,
                                                       bool make_folders) const {
  const std::vector<std::string> parts = absl::StrSplit(key, '/');
  ASSIGN_OR_RETURN(DiskFile folder, OpenDirectory(directory_, make_folders));
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    ASSIGN_OR_RETURN(folder, OpenFolder(folder, parts[i], make_folders));
  }
  return Place{std::move(folder), parts.back()};
}

absl::Status ObjectStore::Call(absl::string_view call, absl::string_view key,
                               absl::FunctionRef<absl::Status()> perform) const {
  return interceptor_ ? interceptor_(call, key, perform) : perform();
}

absl::StatusOr<DiskFile> ObjectStore::Open(absl::string_view key) const {
  DiskFile file;
  RETURN_IF_ERROR(Call("Open", key, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(key));
    // A link could lead out of the directory, and a FIFO would block.
    const int descriptor = openat(place.folder.descriptor(), place.name.c_str(),
                                  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
      return errno == ELOOP || errno == ENXIO ? absl::DataLossError("it is not a regular file")
                                              : DiskError(errno, "open a file");
    }
    file = DiskFile(descriptor);
    return absl::OkStatus();
  }));
  return file;
}

absl::StatusOr<std::vector<std::string>> ObjectStore::List(absl::string_view folder) const {
  std::vector<std::string> names;
  const absl::Status listed = Call("List", folder, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(folder.empty() ? "." : absl::StrCat(folder, "/.")));
    // The stream takes over the descriptor that it is given.
    const int descriptor = fcntl(place.folder.descriptor(), F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) return DiskError(errno, "list a directory");
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(descriptor), closedir);
    if (stream == nullptr) throw std::bad_alloc();
    while (true) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const absl::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    return errno == 0 ? absl::OkStatus() : DiskError(errno, "list a directory");
  });
  if (!listed.ok() && !absl::IsNotFound(listed)) return listed;
  return names;
}

absl::StatusOr<std::chrono::seconds> ObjectStore::Age(absl::string_view key) const {
  struct stat facts {};
  RETURN_IF_ERROR(Call("Age", key, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(key));
    if (fstatat(place.folder.descriptor(), place.name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) != 0) {
      return DiskError(errno, "examine a file");
    }
    return absl::OkStatus();
  }));
  return std::chrono::seconds(std::time(nullptr) - facts.st_ctime);
}

absl::StatusOr<DiskFile> ObjectStore::Create(absl::string_view key) const {
  DiskFile file;
  RETURN_IF_ERROR(Call("Create", key, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(key, /*make_folders=*/true));
    const int descriptor = openat(place.folder.descriptor(), place.name.c_str(),
                                  O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode);
    if (descriptor < 0) return DiskError(errno, "make a file");
    file = DiskFile(descriptor);
    return absl::OkStatus();
  }));
  return file;
}

absl::Status ObjectStore::CreateFolder(absl::string_view key) const {
  return Call("CreateFolder", key, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(key, /*make_folders=*/true));
    if (mkdirat(place.folder.descriptor(), place.name.c_str(), kFolderMode) != 0) {
      return DiskError(errno, "make a directory");
    }
    return place.folder.Sync();
  });
}

absl::Status ObjectStore::Link(absl::string_view from, absl::string_view to) const {
  return Call("Link", to, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place source, Locate(from));
    ASSIGN_OR_RETURN(const Place target, Locate(to, /*make_folders=*/true));
    if (linkat(source.folder.descriptor(), source.name.c_str(), target.folder.descriptor(),
               target.name.c_str(), 0) != 0) {
      return DiskError(errno, "name a file");
    }
    return target.folder.Sync();
  });
}

absl::Status ObjectStore::Move(absl::string_view from, absl::string_view to) const {
  return Call("Move", to, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place source, Locate(from));
    ASSIGN_OR_RETURN(const Place target, Locate(to));
    if (renameat(source.folder.descriptor(), source.name.c_str(), target.folder.descriptor(),
                 target.name.c_str()) != 0) {
      return DiskError(errno, "rename a file");
    }
    RETURN_IF_ERROR(target.folder.Sync());
    return source.folder.Sync();
  });
}

absl::Status ObjectStore::SyncFolder(absl::string_view folder) const {
  return Call("SyncFolder", folder, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(absl::StrCat(folder, "/.")));
    return place.folder.Sync();
  });
}

absl::Status ObjectStore::Remove(absl::string_view key) const {
  const absl::Status removed = Call("Remove", key, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Place place, Locate(key));
    const auto unlink = [&](int flags) {
      return unlinkat(place.folder.descriptor(), place.name.c_str(), flags) == 0;
    };
    if (unlink(0) || (errno == EISDIR && unlink(AT_REMOVEDIR))) return absl::OkStatus();
    return DiskError(errno, "remove a file");
  });
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

uint64_t RandomNumber() {
  uint64_t number = 0;
  if (TEMP_FAILURE_RETRY(getrandom(&number, sizeof(number), 0)) != sizeof(number)) {
    throw std::system_error(errno, std::generic_category(), "getrandom");
  }
  return number;
}

std::string UniqueKeyPart() {
  return absl::StrFormat("%016x%08x", RandomNumber(), RandomNumber() & UINT32_MAX);
}

}  // namespace clserve
