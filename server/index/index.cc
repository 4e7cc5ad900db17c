#include "server/index/index.h"

#include <algorithm>

#include "server/index/index_name.h"
#include "server/ops/knn/knn.h"

namespace clserve {
namespace {

absl::StatusOr<std::shared_ptr<LoadedSnapshot>> SnapshotOfValues(IndexInfo info, ValuePtr points,
                                                                 RowLabels labels) {
  auto snapshot = std::make_shared<LoadedSnapshot>();
  info.points = points->spec();
  info.has_ids = labels.ids.has_value();
  RETURN_IF_ERROR(CheckIndexSpec(info.points, std::nullopt, info.options, info.columns));
  if (info.points.shape[0] > 0) {
    ASSIGN_OR_RETURN(snapshot->segments.emplace_back(),
                     MakeSegment(std::move(points), std::move(labels), info.options));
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

absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, ValuePtr points,
                                                    RowLabels labels) {
  return SnapshotOfValues(std::move(info), std::move(points), std::move(labels));
}

absl::StatusOr<LoadedSnapshotPtr> MakeWholeSnapshot(IndexInfo info, MappedRows rows,
                                                    SegmentFilePtr source) {
  RowLabels labels{rows.points.spec.shape[0]};
  if (rows.ids) labels.ids = Series{.rows = labels.rows, .values = rows.ids->data};
  ASSIGN_OR_RETURN(
      const std::shared_ptr<LoadedSnapshot> snapshot,
      SnapshotOfValues(std::move(info), Value::Mapped(std::move(rows.points)), std::move(labels)));
  snapshot->files = {{std::move(rows.file), std::move(source)}};
  return snapshot;
}

Job MakeLoadJob(SnapshotPtr snapshot, bool start_an_index) {
  Job job;
  job.steps.emplace_back().operation = MakeIndexLoad(std::move(snapshot), start_an_index);
  return job;
}

Task<absl::StatusOr<LoadedSnapshotPtr>> UnnamedIndex::Current(Interrupt /*interrupt*/) {
  co_return snapshot_;
}

Task<absl::StatusOr<IndexInfo>> UnnamedIndex::Describe(Interrupt /*interrupt*/) {
  co_return DescribeWithResidences(*snapshot_);
}

}  // namespace clserve
