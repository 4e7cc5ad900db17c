#include "server/index/storage/record.h"

#include <xxhash.h>

#include <array>
#include <bit>

#include "absl/strings/match.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

constexpr std::array<char, 8> kFooterMagic = {'C', 'L', 'S', 'I', 'N', 'D', 'E', 'X'};
// Bounds what a damaged size can make us read.
constexpr size_t kMaxRecordBytes = 16 * kMiB;

struct Footer {
  uint32_t record_size;
  uint32_t version;
  // Of the record and the two fields above.
  uint64_t checksum;
  std::array<char, 8> magic;
};

static_assert(sizeof(Footer) == kFooterBytes && std::endian::native == std::endian::little,
              "the footer is written as it lies in memory");

absl::string_view BytesOf(const Footer& footer) {
  return {reinterpret_cast<const char*>(&footer), sizeof(footer)};
}

uint64_t RecordChecksum(absl::string_view record, const Footer& footer) {
  const std::string covered =
      absl::StrCat(record, BytesOf(footer).substr(0, offsetof(Footer, checksum)));
  return XXH3_64bits(covered.data(), covered.size());
}

}  // namespace

std::string WithFooter(absl::string_view record, uint32_t version) {
  Footer footer = {static_cast<uint32_t>(record.size()), version, 0, kFooterMagic};
  footer.checksum = RecordChecksum(record, footer);
  return absl::StrCat(record, BytesOf(footer));
}

bool EndsWithFooter(absl::string_view end) {
  return absl::EndsWith(end, {kFooterMagic.data(), kFooterMagic.size()});
}

absl::StatusOr<Record> ReadRecord(size_t file_size, ReadFileRange read) {
  Footer footer{};
  if (file_size >= sizeof(footer)) {
    RETURN_IF_ERROR(read(file_size - sizeof(footer), Bytes(nullptr, &footer, sizeof(footer))));
  }
  if (footer.magic != kFooterMagic) return absl::DataLossError("it does not end as an index does");
  const size_t size = footer.record_size;
  if (size > file_size - sizeof(footer) || size > kMaxRecordBytes) {
    return absl::DataLossError("its record has an impossible size");
  }
  Record record{std::string(size, '\0'), footer.version, footer.checksum};
  RETURN_IF_ERROR(
      read(file_size - sizeof(footer) - size, Bytes(nullptr, record.bytes.data(), size)));
  if (RecordChecksum(record.bytes, footer) != footer.checksum) {
    return absl::DataLossError("its record fails its checksum");
  }
  if (footer.version > kLatestFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "its file has format version ", footer.version, " and this server reads up to ",
        kLatestFormatVersion, "; upgrade the server"));
  }
  return record;
}

absl::StatusOr<Record> ReadRecord(absl::string_view file) {
  return ReadRecord(file.size(), [file](size_t offset, const Bytes& target) {
    file.copy(reinterpret_cast<char*>(target.data()), target.size(), offset);
    return absl::OkStatus();
  });
}

}  // namespace clserve
