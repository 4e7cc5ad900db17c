#include "server/index/storage/housekeeping.h"

#include "absl/strings/str_cat.h"
#include "server/index/index_name.h"

namespace clserve {
namespace {

using std::chrono::seconds;

constexpr seconds kRetiredLifetime{60};
// A younger partial file may be another server's work in progress.
constexpr seconds kPartialLifetime = std::chrono::hours(1);
constexpr char kReserveKey[] = ".reserve";
constexpr size_t kReserveBytes = 128 * kKiB;
// Ends the index's name in the name of a partial file. No index name has it.
constexpr char kPartialSeparator = '~';

// Returns the names of the files that it removed.
std::vector<std::string> RemoveOlder(const ObjectStore& objects, absl::string_view folder,
                                     seconds limit) {
  std::vector<std::string> removed;
  for (const std::string& name : objects.List(folder).value_or(std::vector<std::string>())) {
    // NFS renames a removed file to .nfsXXXX for as long as its client has it in use.
    if (name[0] == '.') continue;
    const std::string key = absl::StrCat(folder, "/", name);
    const absl::StatusOr<seconds> age = objects.Age(key);
    if (age.ok() && *age >= limit && objects.Remove(key).ok()) removed.push_back(name);
  }
  return removed;
}

// The index that a file in the partial folder is for. Empty if there is none.
std::string IndexOfPartialFile(const std::string& file) {
  const size_t end = file.find(kPartialSeparator);
  return end != std::string::npos && ValidateIndexName(file.substr(0, end)).ok()
             ? file.substr(0, end)
             : "";
}

}  // namespace

std::string NewPartialKey(const std::string& name) {
  return absl::StrCat(kPartialFolder, "/", name + kPartialSeparator, UniqueKeyPart());
}

void KeepRetiredFile(const ObjectStore& objects, const std::string& key, const std::string& name) {
  const std::string retired = absl::StrCat(kRetiredFolder, "/", name);
  objects.Remove(retired).IgnoreError();
  objects.Link(key, retired).IgnoreError();
}

void RemoveRetiredFiles(const ObjectStore& objects) {
  RemoveOlder(objects, kRetiredFolder, seconds::min());
}

void SetRoomAside(const ObjectStore& objects) {
  const absl::StatusOr<DiskFile> file = objects.Create(kReserveKey);
  if (file.ok() && !file->Write(0, std::string(kReserveBytes, ' ')).ok()) UseAllSpareRoom(objects);
}

void UseAllSpareRoom(const ObjectStore& objects) {
  RemoveRetiredFiles(objects);
  objects.Remove(kReserveKey).IgnoreError();
}

std::vector<std::string> RemoveExpiredFiles(const ObjectStore& objects, seconds time_ahead) {
  RemoveOlder(objects, kRetiredFolder, kRetiredLifetime - time_ahead);
  // The second hour is for retries that take long to arrive, and for clocks that disagree.
  for (const std::string& name :
       objects.List(kOutcomeFolder).value_or(std::vector<std::string>())) {
    const std::string folder = absl::StrCat(kOutcomeFolder, "/", name);
    // The folder goes with its last file.
    if (!RemoveOlder(objects, folder, 2 * kOutcomeLifetime - time_ahead).empty()) {
      objects.Remove(folder).IgnoreError();
    }
  }
  std::vector<std::string> names;
  for (const std::string& file :
       RemoveOlder(objects, kPartialFolder, kPartialLifetime - time_ahead)) {
    std::string name = IndexOfPartialFile(file);
    if (!name.empty()) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace clserve
