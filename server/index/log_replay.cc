#include "server/index/log_replay.h"

#include <algorithm>

#include "server/index/row_change.h"
#include "server/index/storage/log_entry.h"

namespace clserve {
namespace {

absl::Status Inconsistent() { return absl::DataLossError("its log contradicts itself"); }

// Rows that were accepted once and are refused now have been damaged.
template <typename T>
absl::StatusOr<T> AsDamage(absl::StatusOr<T> result) {
  if (!absl::IsInvalidArgument(result.status())) return result;
  return absl::DataLossError(result.status().message());
}

void EncodeRows(const HeldSegment& segment, stored::Rows& rows) {
  rows.set_first_number(segment.first_number());
  if (!segment.is_recent()) return;
  rows.set_count(segment.packed->rows);
  *rows.mutable_labels() = segment.packed->labels;
  rows.set_data(segment.packed->data.data(), segment.packed->data.size());
}

// Each range is stored as two numbers: the gap since the range before it, and its length.
void EncodeRanges(std::span<const NumberRange> ranges, stored::Change& change) {
  int64_t previous = 0;
  for (const NumberRange& range : ranges) {
    change.add_removed(range.first - std::exchange(previous, range.end));
    change.add_removed(range.end - range.first);
  }
}

absl::StatusOr<std::vector<NumberRange>> DecodeRanges(const stored::Change& change) {
  std::vector<NumberRange> ranges(change.removed_size() / 2);
  int64_t number = 0;
  for (int i = 0; i < change.removed_size(); ++i) {
    if (change.removed_size() % 2 != 0 || !IsRowNumber(change.removed(i)) ||
        !IsRowNumber(number += change.removed(i))) {
      return Inconsistent();
    }
    (i % 2 == 0 ? ranges[i / 2].first : ranges[i / 2].end) = number;
  }
  return ranges;
}

}  // namespace

bool IsListedAs(const HeldSegment& segment, const stored::SegmentFile& listed) {
  return segment.file != nullptr && segment.file->checksum == listed.checksum() &&
         segment.first_number() == listed.first_number();
}

stored::SegmentFile ListingOf(const HeldSegment& segment, std::string name, size_t bytes) {
  stored::SegmentFile listed;
  listed.set_name(std::move(name));
  listed.set_rows(segment.labels->rows);
  listed.set_bytes(bytes);
  listed.set_checksum(segment.file->checksum);
  listed.set_first_number(segment.first_number());
  listed.set_end_number(segment.end_number());
  return listed;
}

void DescribeState(const IndexState& state, stored::LogEntry& entry) {
  entry.set_generation(state.info.generation);
  stored::Manifest& index = *entry.mutable_index();
  *index.mutable_schema() = SchemaOf(state.info);
  index.set_rows(state.info.points.shape[0]);
  index.set_next_number(state.next_number);
  index.set_origin(state.origin);
}

stored::Change EncodeChange(const Delta& delta) {
  stored::Change change;
  if (delta.added) EncodeRows(*delta.added, *change.add_added());
  EncodeRanges(delta.removed, change);
  return change;
}

stored::LogBody EncodeCheckpoint(const IndexState& state) {
  stored::LogBody body;
  stored::Change& whole = *body.mutable_checkpoint();
  std::vector<NumberRange> dead;
  for (const HeldSegment& segment : state.segments) {
    EncodeRows(segment, *whole.add_added());
    if (!segment.live.is_all()) AppendNumbers(*segment.labels, segment.live.Complement(), dead);
  }
  EncodeRanges(dead, whole);
  return body;
}

std::optional<HeldSegment> LogReplay::FindKnown(uint64_t checksum,
                                                std::optional<int64_t> first_number) const {
  for (HeldSegment segment : known_) {
    if (segment.file == nullptr || segment.file->checksum != checksum ||
        segment.first_number() != first_number.value_or(segment.first_number()) ||
        segment.file->CheckLost()) {
      continue;
    }
    segment.live = RowSet::All(segment.live.size());
    return segment;
  }
  return std::nullopt;
}

absl::StatusOr<IndexState> LogReplay::LoadWhole(const StoredIndex& stored) const {
  const SegmentFileLayout& layout = stored.segment->layout;
  std::optional<HeldSegment> segment = FindKnown(layout.checksum, std::nullopt);
  if (!segment && layout.info.points.shape[0] > 0) {
    ASSIGN_OR_RETURN(MappedRows rows, stored.segment->MapVerified(interrupt_));
    ASSIGN_OR_RETURN(segment, SegmentOfFile(std::move(rows), layout.info.options, layout.checksum,
                                            stored.segment));
  }
  IndexState state = IndexState::Whole(stored.info, std::move(segment));
  state.info.disk_bytes = 0;
  state.next_number = std::max(state.next_number, layout.next_number);
  return state;
}

absl::StatusOr<HeldSegment> LogReplay::LoadFile(const stored::SegmentFile& listed,
                                                const IndexInfo& index) const {
  if (std::optional<HeldSegment> known = FindKnown(listed.checksum(), listed.first_number())) {
    return *std::move(known);
  }
  ASSIGN_OR_RETURN(const SegmentFile file, log_.OpenFile(listed));
  const TensorSpec& points = file.layout.info.points;
  if (points.dtype != index.points.dtype ||
      points.shape != Shape{listed.rows(), index.points.shape[1]} || listed.rows() == 0) {
    return Inconsistent();
  }
  ASSIGN_OR_RETURN(MappedRows rows, file.MapVerified(interrupt_));
  ASSIGN_OR_RETURN(HeldSegment segment,
                   AsDamage(SegmentOfFile(std::move(rows), index.options, listed.checksum())));
  return AsDamage(
      FitSegment(std::move(segment), listed.first_number(), index.attribute_types, index.options));
}

absl::StatusOr<HeldSegment> LogReplay::DecodeRows(const stored::Rows& rows,
                                                  const stored::LogEntry& entry,
                                                  const IndexState& state) const {
  if (!IsRowNumber(rows.first_number()) || rows.first_number() < state.next_number) {
    return Inconsistent();
  }
  HeldSegment segment;
  if (rows.count() == 0) {
    const auto& files = entry.index().files();
    const auto listed =
        std::ranges::find(files, rows.first_number(), &stored::SegmentFile::first_number);
    if (listed == files.end()) return Inconsistent();
    ASSIGN_OR_RETURN(segment, LoadFile(*listed, state.info));
  } else {
    // A copy is aligned for any type, which a short string is not.
    PackedRows packed{rows.count(), rows.labels(), Bytes::Allocate(rows.data().size())};
    std::ranges::copy(rows.data(), reinterpret_cast<char*>(packed.data.data()));
    RETURN_IF_ERROR(CountAgainst(budget_, IfNoRoom::kExceedBudget, packed));
    ASSIGN_OR_RETURN(segment, AsDamage(SegmentOfPackedRows(std::move(packed), state.info)));
    ASSIGN_OR_RETURN(segment, AsDamage(FitSegment(std::move(segment), rows.first_number(),
                                                  state.info.attribute_types, state.info.options)));
  }
  const Labels& labels = *segment.labels;
  const bool has_string_ids = labels.ids && labels.ids->type == SeriesType::kString;
  if (labels.NumberAt(0) != rows.first_number() ||
      (!state.segments.empty() && has_string_ids != state.info.has_string_ids)) {
    return Inconsistent();
  }
  return segment;
}

absl::StatusOr<Delta> LogReplay::DecodeChange(const stored::Change& change,
                                              const stored::LogEntry& entry,
                                              const IndexState& state) const {
  Delta delta{.generation = state.info.generation + 1};
  if (change.added_size() > 1) return Inconsistent();
  if (change.added_size() == 1) {
    ASSIGN_OR_RETURN(delta.added, DecodeRows(change.added(0), entry, state));
  }
  ASSIGN_OR_RETURN(delta.removed, DecodeRanges(change));
  return delta;
}

absl::StatusOr<IndexState> LogReplay::DecodeCheckpoint(const stored::LogBody& body,
                                                       const stored::LogEntry& entry) const {
  if (!IsChanged(entry) || !body.has_checkpoint()) return Inconsistent();
  IndexState state = IndexState::Whole(InfoOf(name_, entry), std::nullopt);
  state.info.disk_bytes = 0;
  state.origin = entry.index().origin();
  for (const stored::Rows& rows : body.checkpoint().added()) {
    ASSIGN_OR_RETURN(HeldSegment segment, DecodeRows(rows, entry, state));
    state.Add(std::move(segment));
  }
  ASSIGN_OR_RETURN(const std::vector<NumberRange> dead, DecodeRanges(body.checkpoint()));
  state.Remove(dead);
  if (state.info.points.shape[0] != entry.index().rows() ||
      state.next_number > entry.index().next_number()) {
    return Inconsistent();
  }
  state.next_number = entry.index().next_number();
  return state;
}

absl::StatusOr<std::vector<DeltaPtr>> LogReplay::Advance(uint64_t number, uint64_t generation,
                                                         IndexState& state) const {
  std::vector<DeltaPtr> deltas;
  while (state.info.generation < generation) {
    RETURN_IF_ERROR(interrupt_());
    stored::LogBody body;
    ASSIGN_OR_RETURN(const stored::LogEntry entry, log_.ReadEntry(++number));
    if (entry.index().checkpoint() == number) continue;
    RETURN_IF_ERROR(log_.ReadEntry(number, &body).status());
    if (entry.index().origin() != state.origin ||
        entry.generation() != state.info.generation + body.changes_size()) {
      return Inconsistent();
    }
    for (const stored::Change& change : body.changes()) {
      if (state.info.generation == generation) break;
      ASSIGN_OR_RETURN(Delta delta, DecodeChange(change, entry, state));
      state.Apply(delta);
      RETURN_IF_ERROR(state.MergeNewestIfMany(budget_));
      deltas.push_back(std::make_shared<const Delta>(std::move(delta)));
    }
    const bool ends_entry = state.info.generation == entry.generation();
    if (ends_entry && state.info.points.shape[0] != entry.index().rows()) return Inconsistent();
  }
  RETURN_IF_ERROR(state.MergeNewest(budget_));
  return deltas;
}

absl::StatusOr<IndexState> LogReplay::LoadEarlier(const IndexLog::Head& head,
                                                  uint64_t generation) const {
  for (uint64_t number = head.entry.index().checkpoint(); number != 0;) {
    stored::LogBody body;
    ASSIGN_OR_RETURN(const stored::LogEntry checkpoint, log_.ReadEntry(number));
    if (checkpoint.generation() > generation) {
      ASSIGN_OR_RETURN(const stored::LogEntry before, log_.ReadEntry(number - 1));
      number = before.index().checkpoint();
      continue;
    }
    RETURN_IF_ERROR(log_.ReadEntry(number, &body).status());
    ASSIGN_OR_RETURN(IndexState state, DecodeCheckpoint(body, checkpoint));
    RETURN_IF_ERROR(Advance(number, generation, state).status());
    return state;
  }
  return absl::NotFoundError("its log does not go back that far");
}

absl::StatusOr<IndexState> LogReplay::Load(const StoredIndex& stored) const {
  return stored.is_changed() ? LoadEarlier(stored.head, stored.info.generation) : LoadWhole(stored);
}

}  // namespace clserve
