#include "server/index/storage/index_format.h"

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "common/npy.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr uint32_t kIndexFormatVersion = 1;
constexpr std::array<char, 8> kIndexMagic = {'C', 'L', 'S', 'I', 'N', 'D', 'E', 'X'};
// Bounds what a damaged size can make us read.
constexpr size_t kMaxMetadataBytes = 64 * kKiB;

struct IndexRecord {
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

// The same in every version, so that a later version can be told from damage.
struct IndexFooter {
  uint32_t record_size;
  uint32_t version;
  // Of the record and the two fields above.
  uint64_t checksum;
  std::array<char, 8> magic;
};

struct IndexTrailer {
  IndexRecord record;
  IndexFooter footer;
};

static_assert(sizeof(IndexTrailer) == 88 && std::endian::native == std::endian::little,
              "these structs are written as they lie in memory");

uint64_t TrailerChecksum(const void* trailer, size_t record_size) {
  return XXH3_64bits(trailer, record_size + offsetof(IndexFooter, checksum));
}

absl::StatusOr<IndexRecord> ReadIndexRecord(size_t file_size, ReadFileRange read) {
  IndexFooter footer{};
  if (file_size >= sizeof(footer)) {
    RETURN_IF_ERROR(read(file_size - sizeof(footer), Bytes(nullptr, &footer, sizeof(footer))));
  }
  if (footer.magic != kIndexMagic) return absl::DataLossError("it does not end as an index does");
  const size_t size = footer.record_size + sizeof(footer);
  if (size > file_size || size > kMaxMetadataBytes) {
    return absl::DataLossError("its record has an impossible size");
  }
  const Bytes trailer = Bytes::Allocate(size);
  RETURN_IF_ERROR(read(file_size - size, trailer));
  if (TrailerChecksum(trailer.data(), footer.record_size) != footer.checksum) {
    return absl::DataLossError("its record fails its checksum");
  }
  if (footer.version > kIndexFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "its file has format version ", footer.version, " and this server reads up to ",
        kIndexFormatVersion, "; upgrade the server or replace the index"));
  }
  if (footer.version != kIndexFormatVersion || size != sizeof(IndexTrailer)) {
    return absl::DataLossError("its record is of no known version");
  }
  IndexRecord record{};
  std::memcpy(&record, trailer.data(), sizeof(record));
  return record;
}

absl::StatusOr<TensorSpec> ReadPointsSpec(const IndexRecord& record, size_t file_size,
                                          ReadFileRange read) {
  if (record.header_size > file_size || record.header_size > kMaxMetadataBytes) {
    return absl::DataLossError("its header has an impossible size");
  }
  const Bytes text = Bytes::Allocate(record.header_size);
  RETURN_IF_ERROR(read(0, text));
  if (XXH3_64bits(text.data(), text.size()) != record.header_checksum) {
    return absl::DataLossError("its header fails its checksum");
  }
  absl::StatusOr<NpyHeader> header = ParseNpyHeader(text.view());
  if (header.ok()) header->spec.fraction_bits = record.fraction_bits;
  if (!header.ok() || header->big_endian || header->fortran_order || header->spec.rank() != 2 ||
      header->data_offset != text.size() || !header->spec.Validate("points").ok()) {
    return absl::DataLossError("its header is not that of a little-endian, row-major matrix");
  }
  return header->spec;
}

bool HasKnownOptions(const IndexRecord& record) {
  return record.metric >= Metric::kEuclidean && record.metric <= Metric::kInnerProduct &&
         record.algorithm >= Algorithm::kAuto && record.algorithm <= Algorithm::kKdTree &&
         record.splitting >= Splitting::kLongestBox && record.splitting <= Splitting::kCyclic &&
         record.leaf_size >= 0 && record.tree_depth >= 0;
}

}  // namespace

std::string FormatIndexTrailer(const IndexLayout& layout, absl::string_view npy_header) {
  const IndexInfo& info = layout.info;
  IndexTrailer trailer = {
      .record = {.generation = info.generation,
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
                 .tree_depth = info.options.tree_depth},
      .footer = {.record_size = sizeof(IndexRecord),
                 .version = kIndexFormatVersion,
                 .magic = kIndexMagic}};
  trailer.footer.checksum = TrailerChecksum(&trailer, sizeof(IndexRecord));
  return {reinterpret_cast<const char*>(&trailer), sizeof(trailer)};
}

absl::StatusOr<IndexLayout> ParseIndexLayout(size_t file_size, ReadFileRange read) {
  ASSIGN_OR_RETURN(const IndexRecord record, ReadIndexRecord(file_size, read));
  if (!HasKnownOptions(record)) return absl::DataLossError("its record holds unknown options");
  ASSIGN_OR_RETURN(TensorSpec points, ReadPointsSpec(record, file_size, read));
  IndexLayout layout = {.info = {.generation = record.generation,
                                 .points = std::move(points),
                                 .options = {record.metric, record.algorithm, record.splitting,
                                             record.leaf_size, record.tree_depth},
                                 .has_ids = record.has_ids != 0},
                        .points_offset = record.header_size,
                        .points_checksum = record.points_checksum,
                        .ids_checksum = record.ids_checksum};
  const size_t expected_size = layout.trailer_offset() + sizeof(IndexTrailer);
  if (file_size != expected_size) {
    return absl::DataLossError(
        absl::StrCat("it has ", file_size, " bytes and should have ", expected_size));
  }
  return layout;
}

}  // namespace clserve
