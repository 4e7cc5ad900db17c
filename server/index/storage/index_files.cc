#include "server/index/storage/index_files.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/npy.h"
#include "common/status_macros.h"
#include "server/index/storage/disk_file.h"
#include "server/index/storage/index_format.h"

namespace clserve {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIndexNameLength = 128;
constexpr char kIndexExtension[] = ".npy";
// No index name starts with a dot.
constexpr char kPartialDirectory[] = ".partial";
constexpr char kGenerationFile[] = ".generation";
// A younger partial file may be another server's work in progress.
constexpr std::chrono::hours kAbandonedAfter{1};
constexpr size_t kWriteChunkBytes = 4 * kMiB;

absl::StatusOr<fs::path> IndexPath(const fs::path& directory, absl::string_view name) {
  RETURN_IF_ERROR(ValidateIndexName(name));
  return directory / absl::StrCat(name, kIndexExtension);
}

absl::Status AboutIndex(absl::string_view name, const absl::Status& status) {
  const bool damaged = absl::IsDataLoss(status);
  return {
      status.code(),
      absl::StrCat("index '", name, damaged ? "' has a damaged file: " : "': ", status.message())};
}

absl::Status NoSuchIndex(absl::string_view name) {
  return absl::NotFoundError(absl::StrCat("there is no index named '", name, "'"));
}

absl::Status IndexExists(absl::string_view name) {
  return absl::AlreadyExistsError(
      absl::StrCat("an index named '", name, "' already exists; set replace to replace it"));
}

// Opens an index's file and returns `use(file, layout)`, with the index named in any error.
template <typename T, typename Use>
absl::StatusOr<T> UseIndexFile(const fs::path& directory, absl::string_view name, Use use) {
  ASSIGN_OR_RETURN(const fs::path path, IndexPath(directory, name));
  const auto attempt = [&]() -> absl::StatusOr<T> {
    // A link could lead out of the directory, and a FIFO would block.
    ASSIGN_OR_RETURN(const DiskFile file, DiskFile::Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    ASSIGN_OR_RETURN(const size_t size, file.Size());
    const auto read = [&](size_t offset, const Bytes& target) { return file.Read(offset, target); };
    ASSIGN_OR_RETURN(IndexLayout layout, ParseIndexLayout(size, read));
    layout.info.name = std::string(name);
    return use(file, layout);
  };
  absl::StatusOr<T> result = attempt();
  // On NFS an open file goes stale when another server replaces it.
  if (absl::IsUnavailable(result.status())) result = attempt();
  if (result.ok()) return result;
  return absl::IsNotFound(result.status()) ? NoSuchIndex(name) : AboutIndex(name, result.status());
}

absl::StatusOr<Tensor> ReadSection(const DiskFile& file, size_t offset, TensorSpec spec,
                                   uint64_t checksum, absl::string_view what, Budget& budget) {
  ASSIGN_OR_RETURN(Bytes data, budget.Allocate(spec.bytes()));
  RETURN_IF_ERROR(file.Read(offset, data));
  if (XXH3_64bits(data.data(), data.size()) != checksum) {
    return absl::DataLossError(absl::StrCat("its ", what, " fail their checksum"));
  }
  return Tensor{std::move(spec), std::move(data)};
}

// Returns the checksum.
absl::StatusOr<uint64_t> WriteSection(const DiskFile& file, size_t offset, size_t size,
                                      IndexFiles::Source source) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  if (XXH3_64bits_reset(hash.get()) != XXH_OK) return absl::ResourceExhaustedError("out of memory");
  const Bytes buffer = Bytes::Allocate(std::min(size, kWriteChunkBytes));
  for (size_t done = 0; done < size; done += buffer.size()) {
    const Bytes chunk = buffer.Sub(0, std::min(buffer.size(), size - done));
    RETURN_IF_ERROR(source(done, chunk));
    XXH3_64bits_update(hash.get(), chunk.data(), chunk.size());
    RETURN_IF_ERROR(file.Write(offset + done, chunk.view()));
  }
  return XXH3_64bits_digest(hash.get());
}

// Best effort: a server that only searches may have the directory read-only.
void SweepPartialFiles(const fs::path& directory) {
  const fs::file_time_type limit = fs::file_time_type::clock::now() - kAbandonedAfter;
  std::error_code error;
  for (fs::directory_iterator entry(directory / kPartialDirectory, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code gone;
    if (entry->last_write_time(gone) < limit && !gone) fs::remove(entry->path(), gone);
  }
}

fs::path NewPartialPath(const fs::path& directory) {
  std::random_device random;
  return directory / kPartialDirectory /
         absl::StrCat(absl::Hex(std::uniform_int_distribution<uint64_t>()(random)));
}

// Advances the locked `counter` to a number above all it has given, and above `replaced`. Following
// the clock keeps numbers fresh even after the directory is emptied or restored from a backup.
absl::StatusOr<uint64_t> TakeGeneration(const DiskFile& counter, uint64_t replaced) {
  uint64_t last = 0;
  const Bytes stored(nullptr, &last, sizeof(last));
  ASSIGN_OR_RETURN(const size_t size, counter.Size());
  if (size >= stored.size()) RETURN_IF_ERROR(counter.Read(0, stored));
  const uint64_t now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  last = std::max({last + 1, replaced + 1, now});
  RETURN_IF_ERROR(counter.Write(0, stored.view()));
  RETURN_IF_ERROR(counter.Sync());
  return last;
}

absl::Status Publish(const fs::path& partial, const fs::path& path, bool replace) {
  if ((replace ? std::rename : link)(partial.c_str(), path.c_str()) != 0) {
    const int error = errno;
    // NFS reports a link as failed if it had to send the request twice.
    std::error_code ignored;
    if (!fs::equivalent(partial, path, ignored)) return DiskError(error, "name a file");
  }
  return SyncDirectory(path.parent_path());
}

}  // namespace

absl::Status ValidateIndexName(absl::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (!name.empty() && name.size() <= kMaxIndexNameLength && absl::ascii_isalnum(name[0]) &&
      std::all_of(name.begin(), name.end(), allowed)) {
    return absl::OkStatus();
  }
  return Invalid("the index name is '", absl::CHexEscape(name.substr(0, kMaxIndexNameLength)),
                 name.size() > kMaxIndexNameLength ? "..." : "", "'; a name has 1 to ",
                 kMaxIndexNameLength,
                 " characters from A-Z a-z 0-9 . _ - and starts with a letter or digit");
}

absl::StatusOr<IndexFiles> IndexFiles::Open(fs::path directory) {
  std::error_code error;
  fs::path absolute = fs::absolute(directory, error);
  const absl::Status made = error ? DiskError(error.value(), "find it") : MakeDirectories(absolute);
  if (!made.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the data directory '", directory.string(), "': ", made.message()));
  }
  directory = std::move(absolute);
  SweepPartialFiles(directory);
  return IndexFiles(std::move(directory));
}

absl::StatusOr<uint64_t> IndexFiles::Write(const IndexInfo& info, Source points, Source ids,
                                           bool replace) const {
  ASSIGN_OR_RETURN(const fs::path path, IndexPath(directory_, info.name));
  // Only spares the writing: Publish decides.
  if (!replace && access(path.c_str(), F_OK) == 0) return IndexExists(info.name);
  SweepPartialFiles(directory_);

  const fs::path partial = NewPartialPath(directory_);
  const absl::Cleanup remove_partial = [&] { unlink(partial.c_str()); };
  const auto write = [&]() -> absl::StatusOr<uint64_t> {
    RETURN_IF_ERROR(MakeDirectories(partial.parent_path()));
    ASSIGN_OR_RETURN(const DiskFile file, DiskFile::Open(partial, O_WRONLY | O_CREAT | O_EXCL));
    const std::string header = FormatNpyHeader(info.points);
    IndexLayout layout = {.info = info, .points_offset = header.size()};
    RETURN_IF_ERROR(file.Write(0, header));
    ASSIGN_OR_RETURN(layout.points_checksum,
                     WriteSection(file, layout.points_offset, info.points.bytes(), points));
    ASSIGN_OR_RETURN(layout.ids_checksum,
                     WriteSection(file, layout.ids_offset(), layout.ids().bytes(), ids));
    // The bulk is synced first, so that the lock is held briefly whatever the size.
    RETURN_IF_ERROR(file.Sync());

    // Under the lock, generations appear in the order in which they are taken.
    ASSIGN_OR_RETURN(const DiskFile counter,
                     DiskFile::Open(directory_ / kGenerationFile, O_RDWR | O_CREAT | O_NOFOLLOW));
    RETURN_IF_ERROR(counter.Lock());
    const uint64_t replaced = Describe(info.name).value_or(IndexInfo()).generation;
    ASSIGN_OR_RETURN(layout.info.generation, TakeGeneration(counter, replaced));
    RETURN_IF_ERROR(file.Write(layout.trailer_offset(), FormatIndexTrailer(layout, header)));
    RETURN_IF_ERROR(file.Sync());
    RETURN_IF_ERROR(Publish(partial, path, replace));
    return layout.info.generation;
  };
  absl::StatusOr<uint64_t> generation = write();
  if (generation.ok()) return generation;
  return absl::IsAlreadyExists(generation.status()) ? IndexExists(info.name)
                                                    : AboutIndex(info.name, generation.status());
}

absl::StatusOr<IndexInfo> IndexFiles::Describe(absl::string_view name) const {
  return UseIndexFile<IndexInfo>(
      directory_, name, [](const DiskFile&, const IndexLayout& layout) { return layout.info; });
}

absl::StatusOr<IndexFiles::Contents> IndexFiles::Read(absl::string_view name,
                                                      Budget& budget) const {
  const auto read = [&](const DiskFile& file,
                        const IndexLayout& layout) -> absl::StatusOr<Contents> {
    Contents contents = {.info = layout.info};
    ASSIGN_OR_RETURN(contents.points, ReadSection(file, layout.points_offset, layout.info.points,
                                                  layout.points_checksum, "points", budget));
    if (layout.info.has_ids) {
      ASSIGN_OR_RETURN(contents.ids, ReadSection(file, layout.ids_offset(), layout.ids(),
                                                 layout.ids_checksum, "ids", budget));
    }
    return contents;
  };
  return UseIndexFile<Contents>(directory_, name, read);
}

absl::Status IndexFiles::Remove(absl::string_view name) const {
  ASSIGN_OR_RETURN(const fs::path path, IndexPath(directory_, name));
  if (unlink(path.c_str()) == 0) return SyncDirectory(directory_);
  return errno == ENOENT ? NoSuchIndex(name) : AboutIndex(name, DiskError(errno, "remove a file"));
}

absl::StatusOr<std::vector<std::string>> IndexFiles::Names() const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(directory_, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().stem();
    if (entry->path().extension() == kIndexExtension && ValidateIndexName(name).ok()) {
      names.push_back(std::move(name));
    }
  }
  if (error) return DiskError(error.value(), "list the data directory");
  // A name that is replaced meanwhile may be met twice.
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace clserve
