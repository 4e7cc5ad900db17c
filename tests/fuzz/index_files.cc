// The files of a data directory: segments and log entries.
#include <xxhash.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/npy.h"
#include "server/index/storage/log_entry.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

// From docs/index-format.md.
constexpr size_t kHeaderChecksumOffset = 8;
constexpr size_t kHeaderSizeOffset = 32;
constexpr size_t kFixedRecordBytes = 64;

template <typename T>
T FieldAt(absl::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

// `file` with checksums that match its header and its record, so that edits get past them.
std::string ResealedSegment(absl::string_view file) {
  if (file.size() < kFooterBytes) return "";
  const size_t footer = file.size() - kFooterBytes;
  const size_t record_size = FieldAt<uint32_t>(file, footer);
  if (record_size > footer || record_size < kFixedRecordBytes) return "";
  std::string record(file.substr(footer - record_size, record_size));
  const absl::string_view header = file.substr(0, FieldAt<uint32_t>(record, kHeaderSizeOffset));
  const uint64_t checksum = XXH3_64bits(header.data(), header.size());
  std::memcpy(&record[kHeaderChecksumOffset], &checksum, sizeof(checksum));
  return absl::StrCat(file.substr(0, footer - record_size),
                      WithFooter(record, FieldAt<uint32_t>(file, footer + sizeof(uint32_t))));
}

absl::StatusOr<SegmentFileLayout> LayoutOf(absl::string_view file) {
  return ParseSegmentFileLayout(file.size(), [&](size_t offset, const Bytes& target) {
    Require(RangeFits(offset, target.size(), file.size()), "each read lies within the file");
    file.copy(reinterpret_cast<char*>(target.data()), target.size(), offset);
    return absl::OkStatus();
  });
}

bool IsAccepted(const absl::Status& status) {
  Require(status.ok() || absl::IsDataLoss(status) || absl::IsFailedPrecondition(status),
          "a file that is refused is damaged or of a later version");
  return status.ok();
}

void FuzzSegmentFile(absl::string_view input) {
  const std::string resealed = ResealedSegment(input);
  for (const absl::string_view file : {input, absl::string_view(resealed)}) {
    const absl::StatusOr<SegmentFileLayout> layout = LayoutOf(file);
    if (!IsAccepted(layout.status())) continue;
    Require(layout->trailer_offset() < file.size(), "the rows lie within the file");
    const absl::StatusOr<SegmentFileLayout> again = LayoutOf(
        absl::StrCat(file.substr(0, layout->trailer_offset()),
                     FormatSegmentTrailer(*layout, file.substr(0, layout->points_offset))));
    Require(again.ok() && again->info.points == layout->info.points &&
                again->info.columns == layout->info.columns,
            "the trailer that is written reads back");
  }
}

std::vector<SegmentFileLayout> SampleLayouts() {
  const TensorSpec points = {DataType::kInt16, {2, 3}};
  return {{.info = {.points = points}},
          {.info = {.points = points, .has_ids = true, .columns = {"x", "y", "z"}}}};
}

Seeds SegmentFileSeeds() {
  Seeds seeds;
  for (const SegmentFileLayout& layout : SampleLayouts()) {
    const std::string header = FormatNpyHeader(layout.info.points);
    seeds.push_back(absl::StrCat(header, std::string(layout.trailer_offset(), 'r'),
                                 FormatSegmentTrailer(layout, header)));
  }
  return seeds;
}

// The input is taken as a whole file, and as the record of a file whose footer is right.
void FuzzLogEntry(absl::string_view input) {
  const std::string sealed = WithFooter(input, kLatestFormatVersion);
  for (const absl::string_view file : {input, absl::string_view(sealed)}) {
    const absl::StatusOr<stored::LogEntry> entry = ParseLogEntry(file);
    if (!IsAccepted(entry.status())) continue;
    const std::string& ticket = entry->file_step().ticket();
    Require(ticket.find('/') == std::string::npos && ticket[0] != '.',
            "the ticket lies in the log's folder");
    Require(!entry->has_index() || ParseNpyHeader(FormatNpyHeader(InfoOf("a", *entry).points)).ok(),
            "the index has a type and a shape");
    Require(ParseLogEntry(FormatLogEntry(*entry)).ok(), "the entry that is written reads back");
  }
}

Seeds LogEntrySeeds() {
  stored::LogEntry entry;
  entry.set_generation(7);
  entry.add_request_ids("request");
  entry.mutable_file_step()->set_ticket("attempt.delete");
  Seeds seeds = {entry.SerializeAsString(), FormatLogEntry(entry)};
  for (const SegmentFileLayout& layout : SampleLayouts()) {
    *entry.mutable_index() = ManifestOf(layout);
    seeds.push_back(entry.SerializeAsString());
  }
  return seeds;
}

}  // namespace

std::vector<Target> IndexFileTargets() {
  return {{"index_file", FuzzSegmentFile, SegmentFileSeeds},
          {"log_entry", FuzzLogEntry, LogEntrySeeds}};
}

}  // namespace clserve::fuzz
