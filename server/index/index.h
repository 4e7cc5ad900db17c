#pragma once

#include <memory>
#include <vector>

#include "server/base/task.h"
#include "server/index/storage/segment_file.h"
#include "server/ops/knn/segments/snapshot.h"
#include "server/scheduler/job.h"

namespace clserve {

// A snapshot, with the files that its rows are mapped from.
struct LoadedSnapshot : Snapshot {
  struct File {
    MappedFilePtr mapping;
    // Kept open to notice writes. Null while the file is not a NAME.npy that someone could write
    // to.
    SegmentFilePtr source;
  };

  // An error, from then on, if one of the files was lost or written to. Whatever was computed or
  // built from the snapshot may then be wrong, so ask this after a search and before using its
  // result. It does not block.
  absl::Status CheckFiles() const;
  // Whether CheckFiles is already known to fail. This makes no system call.
  bool HasLostFile() const;

  std::vector<File> files;
};

using LoadedSnapshotPtr = std::shared_ptr<const LoadedSnapshot>;

// The snapshot of an index that is made whole from kept points and their labels, or from the
// rows of a file. They set the type and shape in `info`. Neither reads any data.
absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, ValuePtr points,
                                                    RowLabels labels);
absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, MappedRows rows,
                                                    SegmentFilePtr source = nullptr);

// Refuses bad points, and builds on a device what searches of the snapshot will need. See
// MakeIndexLoad.
Job MakeLoadJob(SnapshotPtr snapshot, bool start_an_index);

// An index, named or not, through all its generations. Thread-safe. Its calls hold no thread while
// they wait, and end early with the error of `interrupt`.
class ServedIndex {
 public:
  virtual ~ServedIndex() = default;

  // The generation to search, which is loaded if need be.
  virtual Task<absl::StatusOr<LoadedSnapshotPtr>> Current(Interrupt interrupt) = 0;
  // The same generation, and where it resides. This loads nothing.
  virtual Task<absl::StatusOr<IndexInfo>> Describe(Interrupt interrupt) = 0;
};

// An index that lives under a handle, on one server.
class UnnamedIndex final : public ServedIndex {
 public:
  explicit UnnamedIndex(LoadedSnapshotPtr snapshot) : snapshot_(std::move(snapshot)) {}

  const IndexInfo& info() const { return snapshot_->info; }

  Task<absl::StatusOr<LoadedSnapshotPtr>> Current(Interrupt interrupt) override;
  Task<absl::StatusOr<IndexInfo>> Describe(Interrupt interrupt) override;

 private:
  const LoadedSnapshotPtr snapshot_;
};

}  // namespace clserve
