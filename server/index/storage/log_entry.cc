#include "server/index/storage/log_entry.h"

#include <xxhash.h>

#include "common/status_macros.h"
#include "server/index/index_name.h"
#include "server/index/storage/label_format.h"
#include "server/index/storage/metric_parameters.h"

namespace clserve {
namespace {

constexpr uint32_t kLogEntryVersion = 2;

template <typename Enum>
bool IsBetween(int value, Enum first, Enum last) {
  return value >= static_cast<int>(first) && value <= static_cast<int>(last);
}

bool HasKnownValues(const stored::Schema& schema) {
  return IsBetween(schema.dtype(), DataType::kUint8, DataType::kFloat64) &&
         IsBetween(schema.metric(), Metric::kEuclidean, kLastMetric) &&
         IsBetween(schema.algorithm(), Algorithm::kAuto, Algorithm::kKdTree) &&
         IsBetween(schema.splitting(), Splitting::kLongestBox, Splitting::kCyclic) &&
         std::ranges::all_of(schema.attributes(), [](const stored::Attribute& attribute) {
           return IsBetween(attribute.type(), SeriesType::kInt64, SeriesType::kStringList);
         });
}

absl::StatusOr<stored::LogEntry> EntryIn(const absl::StatusOr<Record>& record, size_t file_size) {
  RETURN_IF_ERROR(record.status());
  stored::LogEntry entry;
  if (record->version != kLogEntryVersion || !entry.ParseFromString(record->bytes) ||
      !IsWellFormed(entry) ||
      entry.body_bytes() != file_size - record->bytes.size() - kFooterBytes) {
    return absl::DataLossError("its log has a malformed entry");
  }
  return entry;
}

}  // namespace

bool IsWellFormed(const stored::LogEntry& entry) {
  if (entry.has_file_step() && !ValidateIndexName(entry.file_step().ticket()).ok()) return false;
  if (!entry.has_index()) return true;
  const stored::Manifest& index = entry.index();
  if (!HasKnownValues(index.schema()) || !InfoOf("", entry).points.Validate("points").ok()) {
    return false;
  }
  if (!IsChanged(entry)) return index.files_size() == 1;
  return index.checkpoint() <= entry.number() && IsRowNumber(index.next_number()) &&
         index.schema().dimensions() > 0 &&
         std::ranges::all_of(index.files(), [](const stored::SegmentFile& file) {
           return ValidateIndexName(file.name()).ok() && IsRowNumber(file.first_number()) &&
                  file.end_number() > file.first_number();
         });
}

std::string FormatLogEntry(stored::LogEntry entry, absl::string_view body) {
  entry.set_body_bytes(body.size());
  entry.set_body_checksum(body.empty() ? 0 : XXH3_64bits(body.data(), body.size()));
  return WithFooter(entry.SerializeAsString(), kLogEntryVersion);
}

absl::StatusOr<stored::LogEntry> ParseLogEntry(size_t file_size, ReadFileRange read) {
  return EntryIn(ReadRecord(file_size, read), file_size);
}

absl::StatusOr<stored::LogEntry> ParseLogEntry(absl::string_view file) {
  return EntryIn(ReadRecord(file), file.size());
}

absl::StatusOr<stored::LogBody> ParseLogBody(const stored::LogEntry& entry,
                                             absl::string_view body) {
  stored::LogBody parsed;
  if (body.empty()) return parsed;
  if (XXH3_64bits(body.data(), body.size()) != entry.body_checksum() || body.size() > INT_MAX ||
      !parsed.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return absl::DataLossError("the rows in its log fail their checksum");
  }
  return parsed;
}

stored::Schema SchemaOf(const IndexInfo& info) {
  stored::Schema schema;
  schema.set_dtype(static_cast<int>(info.points.dtype));
  schema.set_dimensions(info.points.shape[1]);
  schema.set_has_ids(info.has_ids);
  schema.set_has_string_ids(info.has_string_ids);
  schema.mutable_columns()->Assign(info.columns.begin(), info.columns.end());
  schema.set_metric(static_cast<int>(info.options.metric));
  schema.set_algorithm(static_cast<int>(info.options.algorithm));
  schema.set_splitting(static_cast<int>(info.options.splitting));
  schema.set_leaf_size(info.options.leaf_size);
  schema.set_tree_depth(info.options.tree_depth);
  WriteMetricParameters(info.options, schema);
  schema.set_spread(info.options.spread);
  for (const auto& [name, type] : info.attribute_types) {
    stored::Attribute& attribute = *schema.add_attributes();
    attribute.set_name(name);
    attribute.set_type(static_cast<int>(type));
  }
  return schema;
}

stored::Manifest ManifestOf(const SegmentFileLayout& layout) {
  stored::Manifest index;
  *index.mutable_schema() = SchemaOf(layout.info);
  index.set_rows(layout.info.points.shape[0]);
  stored::SegmentFile& file = *index.add_files();
  file.set_rows(index.rows());
  file.set_bytes(layout.info.disk_bytes);
  file.set_checksum(layout.checksum);
  return index;
}

IndexInfo InfoOf(const std::string& name, const stored::LogEntry& entry) {
  IndexInfo info{.name = name, .generation = entry.generation()};
  if (!entry.has_index()) return info;
  const stored::Manifest& index = entry.index();
  const stored::Schema& schema = index.schema();
  info.points = {static_cast<DataType>(schema.dtype()), {index.rows(), schema.dimensions()}};
  info.options = {static_cast<Metric>(schema.metric()), static_cast<Algorithm>(schema.algorithm()),
                  static_cast<Splitting>(schema.splitting()), schema.leaf_size(),
                  schema.tree_depth()};
  ReadMetricParameters(schema.metric_parameters(), info.options);
  info.options.spread = schema.spread();
  info.has_ids = schema.has_ids();
  info.has_string_ids = schema.has_string_ids();
  info.columns.assign(schema.columns().begin(), schema.columns().end());
  for (const stored::Attribute& attribute : schema.attributes()) {
    info.attribute_types[attribute.name()] = static_cast<SeriesType>(attribute.type());
  }
  info.disk_bytes = index.checkpoint_bytes() + index.change_bytes();
  for (const stored::SegmentFile& file : index.files()) info.disk_bytes += file.bytes();
  return info;
}

}  // namespace clserve
