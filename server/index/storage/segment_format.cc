#include "server/index/storage/segment_format.h"

#include <xxhash.h>

#include <cstring>

#include "common/npy.h"
#include "common/status_macros.h"
#include "index/storage/manifest.pb.h"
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

absl::StatusOr<stored::SegmentExtras> ParseExtras(const std::string& encoded_extras,
                                                  int64_t dimensions) {
  stored::SegmentExtras extras;
  if (!extras.ParseFromString(encoded_extras) ||
      (extras.columns_size() != 0 && extras.columns_size() != dimensions)) {
    return absl::DataLossError("its record does not name each coordinate once");
  }
  return extras;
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
                              .has_ids = info.has_ids ? 1 : 0,
                              .fraction_bits = info.points.fraction_bits,
                              .metric = info.options.metric,
                              .algorithm = info.options.algorithm,
                              .splitting = info.options.splitting,
                              .leaf_size = info.options.leaf_size,
                              .tree_depth = info.options.tree_depth};
  stored::SegmentExtras extras;
  WriteMetricParameters(info.options, extras);
  extras.mutable_columns()->Assign(info.columns.begin(), info.columns.end());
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
  ASSIGN_OR_RETURN(const stored::SegmentExtras extras,
                   ParseExtras(record.bytes.substr(sizeof(fields)), points.shape[1]));
  SegmentFileLayout layout = {
      .info = {.generation = fields.generation,
               .points = std::move(points),
               .options = {fields.metric, fields.algorithm, fields.splitting, fields.leaf_size,
                           fields.tree_depth},
               .has_ids = fields.has_ids != 0,
               .columns = {extras.columns().begin(), extras.columns().end()},
               .disk_bytes = file_size},
      .points_offset = fields.header_size,
      .points_checksum = fields.points_checksum,
      .ids_checksum = fields.ids_checksum,
      .checksum = record.checksum};
  ReadMetricParameters(extras.metric_parameters(), layout.info.options);
  const size_t expected_size = layout.trailer_offset() + record.bytes.size() + kFooterBytes;
  if (file_size != expected_size) {
    return absl::DataLossError(
        absl::StrCat("it has ", file_size, " bytes and should have ", expected_size));
  }
  return layout;
}

}  // namespace clserve
