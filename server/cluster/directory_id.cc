#include "server/cluster/directory_id.h"

#include "common/status_macros.h"
#include "server/index/storage/object_store.h"

namespace clserve {
namespace {

constexpr const char* kKey = ".group-id";
constexpr size_t kMaxDirectoryIdBytes = 256;

absl::Status CreateIfAbsent(const ObjectStore& store) {
  const std::string id = UniqueKeyPart();
  const std::string draft = absl::StrCat(kKey, ".", id);
  ASSIGN_OR_RETURN(const DiskFile file, store.Create(draft));
  absl::Status status = file.Write(0, id);
  if (status.ok()) status = file.Sync();
  if (status.ok()) status = store.Link(draft, kKey);
  RETURN_IF_ERROR(store.Remove(draft));
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::StatusOr<std::string> DirectoryId(const std::filesystem::path& directory) {
  ASSIGN_OR_RETURN(const ObjectStore store, ObjectStore::InDirectory(directory));
  if (absl::IsNotFound(store.Open(kKey).status())) RETURN_IF_ERROR(CreateIfAbsent(store));
  ASSIGN_OR_RETURN(const DiskFile file, store.Open(kKey));
  ASSIGN_OR_RETURN(const DiskFile::Facts facts, file.Examine());
  const Bytes id = Bytes::Allocate(std::min(facts.size, kMaxDirectoryIdBytes));
  RETURN_IF_ERROR(file.Read(0, id));
  return std::string(id.view());
}

}  // namespace clserve
