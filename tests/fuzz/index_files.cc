// The files of a data directory: segments, log entries with their rows, and archived outcomes.
#include <xxhash.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/arithmetic.h"
#include "common/npy.h"
#include "server/index/log_replay.h"
#include "server/index/storage/log_entry.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

// From docs/internals/index-format.md.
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

// The sanitizers judge whether each lies within its array.
void ReadEveryValue(const RowLabels& labels) {
  const auto read = [](const Series& series) {
    for (int64_t row = 0; row < series.rows; ++row) series.At(row);
  };
  if (labels.numbers) read(*labels.numbers);
  if (labels.ids) read(*labels.ids);
  for (const auto& [name, series] : labels.attributes) read(series);
}

Budget& HostBudget() {
  static auto* const budget = new Budget("the host", 256 * kMiB);
  return *budget;
}

// Two rows of three int16, with every kind of label.
PackedRows SampleRows(int64_t first_number) {
  SeriesBuilder lists(SeriesType::kStringList);
  lists.Add(std::vector<std::string>{"a", "bc"});
  lists.AddMissing();
  const LabelPiece labels =
      LabelPiece::Whole({.rows = 2,
                         .numbers = Series::Of<int64_t>({first_number, first_number + 2}),
                         .ids = Series::Of<std::string>({"one", "two"}),
                         .attributes = {{"flag", Series::Of<bool>({true, false})},
                                        {"score", Series::Of<double>({0.5, 2})},
                                        {"tags", std::move(lists).Build()}}});
  const auto fill = [](const Bytes& points) {
    std::ranges::fill(points.span(), std::byte{1});
    return absl::OkStatus();
  };
  return PackRows(2 * 3 * sizeof(int16_t), fill, {&labels, 1}, HostBudget(), IfNoRoom::kFail)
      .value();
}

void FuzzSegmentFile(absl::string_view input) {
  const std::string resealed = ResealedSegment(input);
  for (const absl::string_view file : {input, absl::string_view(resealed)}) {
    const absl::StatusOr<SegmentFileLayout> layout = LayoutOf(file);
    if (!IsAccepted(layout.status())) continue;
    Require(layout->trailer_offset() < file.size(), "the rows lie within the file");
    const Bytes labels =
        Bytes::Own(std::string(file.substr(layout->labels_offset(), layout->label_bytes)));
    const absl::StatusOr<RowLabels> unpacked =
        UnpackLabels(layout->labels, layout->info.points.shape[0], labels);
    if (IsAccepted(unpacked.status())) ReadEveryValue(*unpacked);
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
  const PackedRows rows = SampleRows(0);
  SegmentFileLayout labelled = SampleLayouts()[0];
  labelled.labels = rows.labels;
  labelled.label_bytes = rows.data.size() - labelled.info.points.bytes();
  const std::string header = FormatNpyHeader(labelled.info.points);
  seeds.push_back(absl::StrCat(header, rows.data.view(), FormatSegmentTrailer(labelled, header)));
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
  entry.add_outcomes()->set_request_id("request");
  entry.mutable_file_step()->set_ticket("attempt.delete");
  Seeds seeds = {entry.SerializeAsString(), FormatLogEntry(entry)};
  for (const SegmentFileLayout& layout : SampleLayouts()) {
    *entry.mutable_index() = ManifestOf(layout);
    seeds.push_back(entry.SerializeAsString());
  }
  return seeds;
}

IndexState SampleState() {
  IndexState state = IndexState::Whole(SampleLayouts()[0].info, std::nullopt);
  state.Add(SegmentOfPackedRows(SampleRows(0), state.info).value());
  return state;
}

// The input is an entry's body, which has passed its checksum.
void FuzzLogBody(absl::string_view input) {
  // The sample lists no files, so the directory is never read.
  static const auto* const objects = new ObjectStore(ObjectStore::InDirectory("/").value());
  const LogReplay replay(IndexLog(*objects, "a"), "a", {}, HostBudget(), nullptr);
  stored::LogBody body;
  if (!body.ParseFromString(std::string(input))) return;
  absl::StatusOr<IndexState> state = SampleState();
  stored::LogEntry entry;
  DescribeState(*state, entry);
  entry.mutable_index()->set_checkpoint(1);
  if (body.has_checkpoint()) state = replay.DecodeCheckpoint(body, entry);
  if (!IsAccepted(state.status())) return;
  for (const stored::Change& change : body.changes()) {
    const absl::StatusOr<Delta> delta = replay.DecodeChange(change, entry, *state);
    if (!IsAccepted(delta.status())) return;
    state->Apply(*delta);
    Require(state->MergeNewest(HostBudget()).ok(), "rows that are accepted can be merged");
  }
  for (const HeldSegment& segment : state->segments) ReadEveryValue(*segment.labels);
  DescribeState(*state, entry);
  Require(!IsRowNumber(state->next_number) ||
              replay.DecodeCheckpoint(EncodeCheckpoint(*state), entry).ok(),
          "the checkpoint that is written reads back");
}

Seeds LogBodySeeds() {
  const IndexState state = SampleState();
  stored::LogBody changes;
  for (const int64_t first : {3, 6, 9}) {
    const Delta delta{.added = SegmentOfPackedRows(SampleRows(first), state.info).value(),
                      .removed = {{first - 1, first + 1}}};
    *changes.add_changes() = EncodeChange(delta);
  }
  return {changes.SerializeAsString(), EncodeCheckpoint(state).SerializeAsString()};
}

void FuzzOutcomeFile(absl::string_view input) {
  const auto entries = ParseOutcomeFile(WithFooter(input, kLatestFormatVersion));
  if (!IsAccepted(entries.status())) return;
  for (const stored::LogEntry& entry : *entries) {
    Require(ParseLogEntry(FormatLogEntry(entry)).ok(), "an archived entry is well formed");
  }
}

Seeds OutcomeFileSeeds() {
  stored::OutcomeFile file;
  for (const std::string& entry : LogEntrySeeds()) {
    if (!file.add_entries()->ParseFromString(entry)) file.mutable_entries()->RemoveLast();
  }
  file.mutable_entries()->rbegin()->mutable_index()->clear_schema();
  return {file.SerializeAsString()};
}

}  // namespace

std::vector<Target> IndexFileTargets() {
  return {{"index_file", FuzzSegmentFile, SegmentFileSeeds},
          {"log_entry", FuzzLogEntry, LogEntrySeeds},
          {"log_body", FuzzLogBody, LogBodySeeds},
          {"outcome_file", FuzzOutcomeFile, OutcomeFileSeeds}};
}

}  // namespace clserve::fuzz
