#include "server/index/backup.h"

#include "server/index/index_name.h"
#include "server/index/log_replay.h"

namespace clserve {
namespace {

absl::Status NeverStop() { return absl::OkStatus(); }

absl::Status WriteWhole(const IndexState& state, const ObjectStore& target) {
  // The file must not take the place of one that no server wrote.
  const std::string& name = state.info.name;
  ASSIGN_OR_RETURN(const StoredIndex old, ReadStoredIndex(target, name, {}));
  if (old.foreign) {
    return absl::FailedPreconditionError(
        absl::StrCat("the backup folder has a ", IndexFileKey(name),
                     " that is not an index's file; move it away"));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<SegmentWriter> file,
                   SegmentWriter::Create(target, state.info));
  const bool has_gaps = state.next_number != state.info.points.shape[0];
  RETURN_IF_ERROR(
      MergeIntoFile(state.segments, nullptr, *file, NeverStop, has_gaps ? state.next_number : 0)
          .status());
  RETURN_IF_ERROR(state.CheckFiles());
  RETURN_IF_ERROR(file->Seal(state.info.generation));
  return target.Move(file->key(), IndexFileKey(name));
}

// NOT_FOUND if the name has no index.
absl::StatusOr<IndexInfo> BackUp(const IndexStore& store, const std::string& name,
                                 const ObjectStore& target, Budget& budget) {
  for (std::optional<uint64_t> failed_at;;) {
    ASSIGN_OR_RETURN(const StoredIndex stored, store.Describe(name));
    RETURN_IF_ERROR(stored.usable);
    const absl::StatusOr<IndexState> state =
        LogReplay(store.LogOf(name), name, {}, budget, NeverStop).Load(stored);
    if (!absl::IsNotFound(state.status())) {
      RETURN_IF_ERROR(AboutIndex(name, state.ok() ? WriteWhole(*state, target) : state.status()));
      return state->info;
    }
    // A missing file has only been trimmed if the log has moved on since the last try, so try
    // again. If the log has not moved, the file is lost.
    if (std::exchange(failed_at, stored.head.number) == stored.head.number) {
      return AboutIndex(name, absl::DataLossError("a file that its log needs is missing"));
    }
  }
}

}  // namespace

absl::Status BackUpIndexes(const IndexStore& store, const std::filesystem::path& folder,
                           absl::FunctionRef<void(const absl::StatusOr<IndexInfo>&)> report) {
  ASSIGN_OR_RETURN(const ObjectStore target, ObjectStore::InDirectory(folder));
  if (!absl::IsNotFound(target.Open(kLogFolder).status())) {
    return Invalid("'", folder.string(),
                   "' is a server's data directory; back up to another folder");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store.Names(""));
  Budget budget("the memory of a backup", SIZE_MAX);
  absl::Status status;
  for (const std::string& name : names) {
    const absl::StatusOr<IndexInfo> saved = BackUp(store, name, target, budget);
    if (absl::IsNotFound(saved.status())) continue;
    report(saved);
    status.Update(saved.status());
  }
  // Writing a segment file leaves the reserve file and the folder for partial files behind, as it
  // does in a data directory. A backup needs neither.
  UseAllSpareRoom(target);
  target.Remove(kPartialFolder).IgnoreError();
  return status;
}

}  // namespace clserve
