#include "server/index/index.h"

#include <algorithm>

#include "server/index/index_name.h"
#include "server/ops/knn/knn.h"

namespace clserve {
namespace {

absl::StatusOr<std::shared_ptr<LoadedSnapshot>> SnapshotOfValues(IndexInfo info, ValuePtr points,
                                                                 ValuePtr ids) {
  auto snapshot = std::make_shared<LoadedSnapshot>();
  info.points = points->spec();
  info.has_ids = ids != nullptr;
  RETURN_IF_ERROR(CheckIndexSpec(info.points, ids ? std::optional(ids->spec()) : std::nullopt,
                                 info.options, info.columns));
  if (info.points.shape[0] > 0) {
    ASSIGN_OR_RETURN(snapshot->segments.emplace_back(),
                     MakeSegment(std::move(points), std::move(ids), info.options));
  }
  snapshot->info = std::move(info);
  return snapshot;
}

}  // namespace

absl::Status LoadedSnapshot::CheckFiles() const {
  for (const File& file : files) {
    if (file.source != nullptr && file.source->WasWrittenTo()) file.mapping->MarkLost();
  }
  if (!HasLostFile()) return absl::OkStatus();
  if (!info.name.empty()) return AboutIndex(info.name, LostMappingError());
  return absl::DataLossError("the temporary file of the index became unreadable; make it again");
}

bool LoadedSnapshot::HasLostFile() const {
  return std::any_of(files.begin(), files.end(),
                     [](const File& file) { return file.mapping->lost(); });
}

absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, ValuePtr points, ValuePtr ids) {
  return SnapshotOfValues(std::move(info), std::move(points), std::move(ids));
}

absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, MappedRows rows,
                                                    SegmentFilePtr source) {
  ASSIGN_OR_RETURN(const std::shared_ptr<LoadedSnapshot> snapshot,
                   SnapshotOfValues(std::move(info), Value::Mapped(std::move(rows.points)),
                                    rows.ids ? Value::Mapped(*std::move(rows.ids)) : nullptr));
  snapshot->files = {{std::move(rows.file), std::move(source)}};
  return snapshot;
}

Job MakeLoadJob(SnapshotPtr snapshot) {
  Job job;
  job.steps.emplace_back().operation = MakeIndexLoad(std::move(snapshot));
  return job;
}

Task<absl::StatusOr<LoadedSnapshotPtr>> UnnamedIndex::Current(Interrupt /*interrupt*/) {
  co_return snapshot_;
}

Task<absl::StatusOr<IndexInfo>> UnnamedIndex::Describe(Interrupt /*interrupt*/) {
  co_return DescribeWithResidences(*snapshot_);
}

}  // namespace clserve
