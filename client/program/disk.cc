#include "client/program/disk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "common/file_descriptor.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

absl::Status ErrnoFor(const std::string& path) { return absl::ErrnoToStatus(errno, path); }

// Follows links, so that writing replaces the file and not the link to it.
std::filesystem::path RealPath(const std::string& path) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
}

// While it lives, signals that would end the program only set a flag, so that a writer can remove
// its partial files. The destructor then raises the signal again.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (size_t i = 0; i < kSignals.size(); ++i) {
      previous_[i] = std::signal(kSignals[i], [](int signal) { caught_ = signal; });
      if (previous_[i] == SIG_IGN) std::signal(kSignals[i], SIG_IGN);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], previous_[i]);
    if (caught()) std::raise(caught_);
  }

  static bool caught() { return caught_ != 0; }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  static inline std::atomic<int> caught_ = 0;
  std::array<void (*)(int), kSignals.size()> previous_;
};

struct Unmapper {
  void operator()(void* data) const { munmap(data, size); }

  size_t size;
};

absl::Status WriteContent(int descriptor, const OutputFile& file) {
  const Append append = [&](absl::string_view piece) {
    for (size_t at = 0; at < piece.size();) {
      if (DeferredSignals::caught()) return absl::CancelledError("interrupted");
      const ssize_t count =
          write(descriptor, piece.data() + at, std::min(piece.size() - at, 4 * kMiB));
      if (count < 0) return ErrnoFor(file.path);
      at += count;
      // The disk starts on this while the next is copied.
      sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return absl::OkStatus();
  };
  for (const Bytes& piece : file.content) RETURN_IF_ERROR(append(piece.view()));
  if (file.write_more) RETURN_IF_ERROR(file.write_more(append));
  return fsync(descriptor) == 0 ? absl::OkStatus() : ErrnoFor(file.path);
}

}  // namespace

absl::StatusOr<Bytes> ReadFile(const std::string& path) {
  const FileDescriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY));
  if (file.get() < 0) return ErrnoFor(path);
  struct stat facts = {};
  if (fstat(file.get(), &facts) != 0) return ErrnoFor(path);
  if (path != "-" && S_ISREG(facts.st_mode) && facts.st_size > 0) {
    const size_t size = facts.st_size;
    void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (data == MAP_FAILED) return ErrnoFor(path);
    return Bytes(std::shared_ptr<void>(data, Unmapper{size}), data, size);
  }
  return ReadToEnd([&](char* out, size_t room) -> absl::StatusOr<size_t> {
    const ssize_t count = read(file.get(), out, room);
    if (count < 0) return ErrnoFor(path);
    return count;
  });
}

void DropFromMemory(const Bytes& part) {
  if (std::get_deleter<Unmapper>(part.owner()) == nullptr) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % getpagesize();
  madvise(part.data() - into_page, part.size() + into_page, MADV_DONTNEED);
}

// Unlike a string, a large block of malloc's grows with no copy.
absl::StatusOr<Bytes> ReadToEnd(
    const std::function<absl::StatusOr<size_t>(char* out, size_t room)>& read_some) {
  char* data = nullptr;
  absl::Cleanup free_data = [&] { std::free(data); };
  for (size_t size = 0, room = 0;;) {
    if (size == room) {
      room = std::max(2 * room, 64 * kKiB);
      char* const grown = static_cast<char*>(std::realloc(data, room));
      if (grown == nullptr) throw std::bad_alloc();
      data = grown;
    }
    ASSIGN_OR_RETURN(const size_t count, read_some(data + size, room - size));
    size += count;
    if (count > 0) continue;
    std::move(free_data).Cancel();
    return Bytes(std::shared_ptr<void>(data, std::free), data, size);
  }
}

absl::Status CheckWritable(const std::string& path) {
  const std::filesystem::path real = RealPath(path);
  if (std::filesystem::exists(real)) {
    if (!std::filesystem::is_regular_file(real)) return Invalid(path, ": not a regular file");
    if (access(real.c_str(), W_OK) != 0) return ErrnoFor(path);
  }
  return access(real.parent_path().c_str(), W_OK) == 0 ? absl::OkStatus() : ErrnoFor(path);
}

bool IsSameFile(const std::string& a, const std::string& b) { return RealPath(a) == RealPath(b); }

absl::Status WriteFiles(const std::vector<OutputFile>& files) {
  const DeferredSignals deferred;
  std::vector<std::string> partials;
  const absl::Cleanup remove_partials = [&] {
    for (const std::string& partial : partials) unlink(partial.c_str());
  };
  for (const OutputFile& file : files) {
    const std::filesystem::path real = RealPath(file.path);
    const std::string partial =
        real.parent_path() / absl::StrCat(".clserve-", std::random_device()(), ".partial");
    struct stat old = {.st_mode = 0666};
    const bool replaces = stat(real.c_str(), &old) == 0;
    const mode_t mode = old.st_mode & 0777;
    const FileDescriptor target(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode));
    if (target.get() < 0) return ErrnoFor(file.path);
    partials.push_back(partial);
    if (replaces) fchmod(target.get(), mode);
    RETURN_IF_ERROR(WriteContent(target.get(), file));
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (rename(partials[i].c_str(), RealPath(files[i].path).c_str()) != 0) {
      return ErrnoFor(files[i].path);
    }
  }
  return absl::OkStatus();
}

}  // namespace clserve
