#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/index/storage/disk_file.h"

namespace clserve {

// The few calls that all storage of indexes goes through, on a directory that other servers may
// share. A key is a path below that directory, with "/" between its parts. Nothing here takes a
// lock, and whatever it makes is closed to all but its owner and group. Thread-safe; all calls
// block.
//
// An NFS client may report a call as failed when it had to send it twice, with ALREADY_EXISTS for
// a link and NOT_FOUND for a move or a removal. Callers must allow for that.
class ObjectStore {
 public:
  // Stands between each call and the disk, so that tests can fail or delay any step.
  using Interceptor = std::function<absl::Status(absl::string_view call, absl::string_view key,
                                                 absl::FunctionRef<absl::Status()> perform)>;

  // Makes the directory if need be.
  static absl::StatusOr<ObjectStore> InDirectory(const std::filesystem::path& directory,
                                                 Interceptor interceptor = nullptr);

  const std::filesystem::path& directory() const { return directory_; }

  // For reading. NOT_FOUND if there is nothing; DATA_LOSS for a symbolic link or a socket.
  absl::StatusOr<DiskFile> Open(absl::string_view key) const;
  // The names in a folder, in no order. A folder that is missing is empty. "" is the directory.
  absl::StatusOr<std::vector<std::string>> List(absl::string_view folder) const;
  // The time since a file was last written, linked or moved.
  absl::StatusOr<std::chrono::seconds> Age(absl::string_view key) const;

  // Create, CreateFolder and Link make the folders that lead to their new key, and fail with
  // ALREADY_EXISTS if the key is taken. Create gives an empty file for reading and writing. The
  // other two are durable when they return.
  absl::StatusOr<DiskFile> Create(absl::string_view key) const;
  absl::Status CreateFolder(absl::string_view key) const;
  // Gives a file a second key. NOT_FOUND if `from` is gone.
  absl::Status Link(absl::string_view from, absl::string_view to) const;

  // Atomically and durably puts a file in the place of whatever has the key `to`. NOT_FOUND if
  // `from`, or the folder of `to`, is gone.
  absl::Status Move(absl::string_view from, absl::string_view to) const;
  // Makes the keys in a folder durable.
  absl::Status SyncFolder(absl::string_view folder) const;
  // Removes a file or an empty folder. One that is already gone is no error.
  absl::Status Remove(absl::string_view key) const;

 private:
  // A key as its open folder and its last part.
  struct Place {
    DiskFile folder;
    std::string name;
  };

  ObjectStore(std::filesystem::path directory, Interceptor interceptor)
      : directory_(std::move(directory)), interceptor_(std::move(interceptor)) {}

  absl::StatusOr<Place> Locate(absl::string_view key, bool make_folders = false) const;
  absl::Status Call(absl::string_view call, absl::string_view key,
                    absl::FunctionRef<absl::Status()> perform) const;

  std::filesystem::path directory_;
  Interceptor interceptor_;
};

uint64_t RandomNumber();
// A part of a key that no other server will choose.
std::string UniqueKeyPart();

}  // namespace clserve
