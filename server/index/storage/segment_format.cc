#include "server/index/storage/segment_format.h"

#include <xxhash.h>

#include <cstring>

#include "common/npy.h"
#include "common/status_macros.h"
#include "server/index/storage/label_format.h"
#include "server/index/storage/metric_parameters.h"

namespace clserve {
namespace {

constexpr size_t kMaxColumnNameBytes = kKiB;
constexpr size_t kMaxColumnsBytes = kMiB;
// Bounds what a damaged size can make us read.
constexpr size_t kMaxHeaderBytes = 64 * kKiB;

// The whole record in version 1. In version 2 a stored::SegmentExtras follows it.
struct FixedFields {
  uint64_t generation;
  uint64_t header_checksum;
  uint64_t points_checksum;
  uint64_t ids_checksum;
  uint32_t header_size;
  int32_t has_ids;
  int32_t fraction_bits;
  Metric metric;
  Algorithm algorithm;
  Splitting splitting;
  int32_t leaf_size;
  int32_t tree_depth;
};

static_assert(sizeof(FixedFields) == 64, "these fields are written as they lie in memory");

absl::StatusOr<TensorSpec> ReadPointsSpec(const FixedFields& fields, size_t file_size,
                                          ReadFileRange read) {
  if (fields.header_size > file_size || fields.header_size > kMaxHeaderBytes) {
    return absl::DataLossError("its header has an impossible size");
  }
  const Bytes text = Bytes::Allocate(fields.header_size);
  RETURN_IF_ERROR(read(0, text));
  if (XXH3_64bits(text.data(), text.size()) != fields.header_checksum) {
    return absl::DataLossError("its header fails its checksum");
  }
  absl::StatusOr<NpyHeader> header = ParseNpyHeader(text.view());
  if (header.ok()) header->spec.fraction_bits = fields.fraction_bits;
  if (!header.ok() || header->big_endian || header->fortran_order || header->spec.rank() != 2 ||
      header->data_offset != text.size() || !header->spec.Validate("points").ok()) {
    return absl::DataLossError("its header is not that of a little-endian, row-major matrix");
  }
  return header->spec;
}

bool HasKnownOptions(const FixedFields& fields) {
  return fields.metric >= Metric::kEuclidean && fields.metric <= kLastMetric &&
         fields.algorithm >= Algorithm::kAuto && fields.algorithm <= Algorithm::kKdTree &&
         fields.splitting >= Splitting::kLongestBox && fields.splitting <= Splitting::kCyclic &&
         fields.leaf_size >= 0 && fields.tree_depth >= 0;
}

absl::Status ReadExtras(const std::string& encoded, SegmentFileLayout& layout) {
  IndexInfo& info = layout.info;
  stored::SegmentExtras extras;
  if (!extras.ParseFromString(encoded) ||
      (extras.columns_size() != 0 && extras.columns_size() != info.points.shape[1])) {
    return absl::DataLossError("its record does not name each coordinate once");
  }
  const stored::LabelLayout& labels = extras.labels();
  RETURN_IF_ERROR(CheckLabelLayout(labels, extras.label_bytes()));
  if (extras.label_bytes() > info.disk_bytes || !IsRowNumber(extras.next_number()) ||
      (labels.has_ids() &&
       (info.has_ids || labels.ids().type() != static_cast<int>(SeriesType::kString)))) {
    return absl::DataLossError("its record describes impossible labels");
  }
  info.columns.assign(extras.columns().begin(), extras.columns().end());
  ReadMetricParameters(extras.metric_parameters(), info.options);
  info.options.spread = extras.spread();
  DescribeLabels(labels, info);
  layout.labels = labels;
  layout.label_bytes = extras.label_bytes();
  layout.labels_checksum = extras.labels_checksum();
  layout.next_number = extras.next_number();
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckColumnSizes(std::span<const std::string> columns) {
  size_t total = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].size() > kMaxColumnNameBytes) {
      return Invalid("columns[", i, "] has ", columns[i].size(), " bytes; a name may have ",
                     kMaxColumnNameBytes);
    }
    total += columns[i].size();
  }
  if (total <= kMaxColumnsBytes) return absl::OkStatus();
  return Invalid("columns has ", total, " bytes; all the names together may have ",
                 kMaxColumnsBytes);
}

std::string FormatSegmentTrailer(const SegmentFileLayout& layout, absl::string_view npy_header) {
  const IndexInfo& info = layout.info;
  const FixedFields fields = {.generation = info.generation,
                              .header_checksum = XXH3_64bits(npy_header.data(), npy_header.size()),
                              .points_checksum = layout.points_checksum,
                              .ids_checksum = layout.ids_checksum,
                              .header_size = static_cast<uint32_t>(npy_header.size()),
                              .has_ids = layout.has_integer_ids() ? 1 : 0,
                              .fraction_bits = info.points.fraction_bits,
                              .metric = info.options.metric,
                              .algorithm = info.options.algorithm,
                              .splitting = info.options.splitting,
                              .leaf_size = info.options.leaf_size,
                              .tree_depth = info.options.tree_depth};
  stored::SegmentExtras extras;
  WriteMetricParameters(info.options, extras);
  extras.set_spread(info.options.spread);
  extras.mutable_columns()->Assign(info.columns.begin(), info.columns.end());
  if (layout.labels.ByteSizeLong() > 0) *extras.mutable_labels() = layout.labels;
  extras.set_label_bytes(layout.label_bytes);
  if (layout.label_bytes > 0) extras.set_labels_checksum(layout.labels_checksum);
  extras.set_next_number(layout.next_number);
  std::string record(reinterpret_cast<const char*>(&fields), sizeof(fields));
  extras.AppendToString(&record);
  return WithFooter(record, record.size() == sizeof(fields) ? 1 : 2);
}

absl::StatusOr<SegmentFileLayout> ParseSegmentFileLayout(size_t file_size, ReadFileRange read) {
  ASSIGN_OR_RETURN(const Record record, ReadRecord(file_size, read));
  FixedFields fields{};
  const bool has_extras = record.bytes.size() > sizeof(fields);
  if (record.bytes.size() < sizeof(fields) || record.version != (has_extras ? 2 : 1)) {
    return absl::DataLossError("its record is of no known version");
  }
  std::memcpy(&fields, record.bytes.data(), sizeof(fields));
  if (!HasKnownOptions(fields)) return absl::DataLossError("its record holds unknown options");
  ASSIGN_OR_RETURN(TensorSpec points, ReadPointsSpec(fields, file_size, read));
  SegmentFileLayout layout = {
      .info = {.generation = fields.generation,
               .points = std::move(points),
               .options = {fields.metric, fields.algorithm, fields.splitting, fields.leaf_size,
                           fields.tree_depth},
               .has_ids = fields.has_ids != 0,
               .disk_bytes = file_size},
      .points_offset = fields.header_size,
      .points_checksum = fields.points_checksum,
      .ids_checksum = fields.ids_checksum,
      .checksum = record.checksum};
  RETURN_IF_ERROR(ReadExtras(record.bytes.substr(sizeof(fields)), layout));
  const size_t expected_size = layout.trailer_offset() + record.bytes.size() + kFooterBytes;
  if (file_size != expected_size) {
    return absl::DataLossError(
        absl::StrCat("it has ", file_size, " bytes and should have ", expected_size));
  }
  return layout;
}

}  // namespace clserve
