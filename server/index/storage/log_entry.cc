#include "server/index/storage/log_entry.h"

#include "common/status_macros.h"
#include "server/index/index_name.h"
#include "server/index/storage/metric_parameters.h"

namespace clserve {
namespace {

constexpr uint32_t kLogEntryVersion = 2;

bool IsWellFormed(const stored::LogEntry& entry) {
  if (entry.has_file_step() && !ValidateIndexName(entry.file_step().ticket()).ok()) return false;
  if (!entry.has_index()) return true;
  const stored::Manifest& index = entry.index();
  return index.segments_size() == 1 && index.dtype() >= static_cast<int>(DataType::kUint8) &&
         index.dtype() <= static_cast<int>(DataType::kFloat64) &&
         InfoOf("", entry).points.Validate("points").ok();
}

}  // namespace

std::string FormatLogEntry(const stored::LogEntry& entry) {
  return WithFooter(entry.SerializeAsString(), kLogEntryVersion);
}

absl::StatusOr<stored::LogEntry> ParseLogEntry(absl::string_view file) {
  ASSIGN_OR_RETURN(const Record record, ReadRecord(file));
  stored::LogEntry entry;
  if (record.version != kLogEntryVersion || !entry.ParseFromString(record.bytes) ||
      !IsWellFormed(entry)) {
    return absl::DataLossError("its log has a malformed entry");
  }
  return entry;
}

stored::Manifest ManifestOf(const SegmentFileLayout& layout) {
  const IndexInfo& info = layout.info;
  stored::Manifest index;
  index.set_dtype(static_cast<int>(info.points.dtype));
  index.set_dimensions(info.points.shape[1]);
  index.set_has_ids(info.has_ids);
  index.mutable_columns()->Assign(info.columns.begin(), info.columns.end());
  index.set_metric(static_cast<int>(info.options.metric));
  index.set_algorithm(static_cast<int>(info.options.algorithm));
  index.set_splitting(static_cast<int>(info.options.splitting));
  index.set_leaf_size(info.options.leaf_size);
  index.set_tree_depth(info.options.tree_depth);
  WriteMetricParameters(info.options, index);
  stored::SegmentFile& segment = *index.add_segments();
  segment.set_rows(info.points.shape[0]);
  segment.set_bytes(info.disk_bytes);
  segment.set_checksum(layout.checksum);
  return index;
}

IndexInfo InfoOf(const std::string& name, const stored::LogEntry& entry) {
  IndexInfo info{.name = name, .generation = entry.generation()};
  if (!entry.has_index()) return info;
  const stored::Manifest& index = entry.index();
  info.points = {static_cast<DataType>(index.dtype()), {0, index.dimensions()}};
  info.options = {static_cast<Metric>(index.metric()), static_cast<Algorithm>(index.algorithm()),
                  static_cast<Splitting>(index.splitting()), index.leaf_size(), index.tree_depth()};
  ReadMetricParameters(index.metric_parameters(), info.options);
  info.has_ids = index.has_ids();
  info.columns.assign(index.columns().begin(), index.columns().end());
  for (const stored::SegmentFile& segment : index.segments()) {
    info.points.shape[0] += segment.rows();
    info.disk_bytes += segment.bytes();
  }
  return info;
}

}  // namespace clserve
