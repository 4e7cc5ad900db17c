#include "server/index/index_state.h"

#include <algorithm>

#include "server/index/compaction_plan.h"
#include "server/index/index_name.h"

namespace clserve {
namespace {

// Those of a segment's live rows that lie from row `first` to just before row `end`.
HeldSegment OnlyRows(HeldSegment segment, int64_t first, int64_t end) {
  const auto is_within = [&](int64_t row) { return row >= first && row < end; };
  segment.live = segment.live.And(RowSet::Where(segment.live.size(), 0, is_within));
  return segment;
}

// The rows of `merged` that are live in `segments`.
RowSet StillLive(const HeldSegment& merged, std::span<const HeldSegment> segments) {
  const Labels& labels = *merged.labels;
  RowSet::Builder live(labels.rows);
  int64_t row = 0;
  for (const HeldSegment& old : segments) {
    const int64_t first = old.RowsBefore(merged.first_number());
    old.live.ForEach(first, old.RowsBefore(merged.end_number()) - first, [&](int64_t old_row) {
      const int64_t number = old.labels->NumberAt(old_row);
      while (labels.NumberAt(row) < number) ++row;
      if (labels.NumberAt(row) == number) live.Add(row);
    });
  }
  return std::move(live).Build();
}

// A function that takes rising rows one by one, and adds their numbers to `ranges`.
std::function<void(int64_t)> NumberAppender(const RowLabels& labels,
                                            std::vector<NumberRange>& ranges) {
  return [&labels, &ranges, next_row = int64_t{-1}](int64_t row) mutable {
    // Consecutive rows share a range even if their numbers have a gap, since the rows in that gap
    // are gone already.
    if (std::exchange(next_row, row + 1) != row) ranges.push_back({labels.NumberAt(row)});
    ranges.back().end = labels.NumberAt(row) + 1;
  };
}

}  // namespace

void AppendNumbers(const RowLabels& labels, const RowSet& rows, std::vector<NumberRange>& ranges) {
  rows.ForEach(NumberAppender(labels, ranges));
}

void AppendNumbers(const RowLabels& labels, std::span<const int64_t> rows,
                   std::vector<NumberRange>& ranges) {
  std::ranges::for_each(rows, NumberAppender(labels, ranges));
}

IndexState IndexState::Whole(IndexInfo info, std::optional<HeldSegment> segment) {
  IndexState state{.origin = info.generation};
  state.info = std::move(info);
  state.info.points.shape[0] = 0;
  if (segment) state.Add(*std::move(segment));
  return state;
}

void IndexState::Apply(const Delta& delta) {
  info.generation = delta.generation;
  if (delta.added) Add(*delta.added);
  Remove(delta.removed);
}

void IndexState::Add(HeldSegment segment) {
  const Labels& labels = *segment.labels;
  if (labels.ids) {
    info.has_ids = true;
    info.has_string_ids = labels.ids->type == SeriesType::kString;
  }
  for (const auto& [name, series] : labels.attributes) info.attribute_types[name] = series.type;
  info.points.shape[0] += segment.live.count();
  next_number = std::max(next_number, segment.end_number());
  segments.push_back(std::move(segment));
}

void IndexState::Remove(std::span<const NumberRange> numbers) {
  for (HeldSegment& segment : segments) {
    while (!numbers.empty() && numbers[0].end <= segment.first_number())
      numbers = numbers.subspan(1);
    if (numbers.empty() || numbers[0].first >= segment.end_number()) continue;
    std::vector<std::pair<int64_t, int64_t>> dead;
    for (const NumberRange& range : numbers) {
      if (range.first >= segment.end_number()) break;
      dead.emplace_back(segment.RowsBefore(range.first), segment.RowsBefore(range.end));
    }
    const int64_t before = segment.live.count();
    segment.live = segment.live.WithoutRuns(dead);
    info.points.shape[0] -= before - segment.live.count();
  }
  std::erase_if(segments, [](const HeldSegment& segment) { return segment.live.count() == 0; });
}

absl::Status IndexState::MergeNewest(Budget& budget) {
  const std::vector<SegmentRun> runs = PlanRecentMerges(segments);
  // The last run goes first, so that the others keep their places.
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    const auto first = segments.begin() + run->first;
    ASSIGN_OR_RETURN(
        *first, MergeInMemory(run->Of(segments), info, nullptr, budget, IfNoRoom::kExceedBudget));
    segments.erase(first + 1, first + run->count);
  }
  return absl::OkStatus();
}

absl::Status IndexState::MergeNewestIfMany(Budget& budget) {
  constexpr int kManyRecentSegments = 12;
  const bool are_many =
      std::ranges::count_if(segments, &HeldSegment::is_recent) >= kManyRecentSegments;
  return are_many ? MergeNewest(budget) : absl::OkStatus();
}

int64_t IndexState::LiveRowsIn(NumberRange numbers) const {
  int64_t rows = 0;
  for (const HeldSegment& segment : segments) {
    const int64_t first = segment.RowsBefore(numbers.first);
    rows += segment.live.CountIn(first, segment.RowsBefore(numbers.end) - first);
  }
  return rows;
}

absl::Status IndexState::Replace(HeldSegment merged, Budget& budget) {
  const NumberRange range = {merged.first_number(), merged.end_number()};
  const int64_t live_rows = LiveRowsIn(range);
  if (live_rows == 0) return absl::OkStatus();
  if (live_rows < merged.live.size()) merged.live = StillLive(merged, segments);
  if (merged.live.count() != live_rows) {
    return absl::DataLossError("a compacted segment lacks rows that its log has");
  }
  std::vector<HeldSegment> result = {std::move(merged)};
  for (const HeldSegment& old : segments) {
    if (old.end_number() <= range.first || old.first_number() >= range.end) {
      result.push_back(old);
      continue;
    }
    // Since `merged` was begun, recent rows in its range may have been merged in memory with rows
    // outside it. The rows on either side of the range become segments of their own.
    for (const auto& [first, end] : {std::pair<int64_t, int64_t>(0, old.RowsBefore(range.first)),
                                     {old.RowsBefore(range.end), old.live.size()}}) {
      if (old.live.CountIn(first, end - first) == 0) continue;
      if (!old.is_recent()) return absl::AbortedError("another compaction has overtaken this one");
      const HeldSegment rest = OnlyRows(old, first, end);
      ASSIGN_OR_RETURN(result.emplace_back(),
                       MergeInMemory({&rest, 1}, info, nullptr, budget, IfNoRoom::kExceedBudget));
    }
  }
  std::ranges::sort(result, {}, &HeldSegment::first_number);
  segments = std::move(result);
  return absl::OkStatus();
}

absl::Status IndexState::CheckFiles() const {
  const auto is_lost = [](const HeldSegment& segment) {
    return segment.file != nullptr && segment.file->CheckLost();
  };
  if (std::ranges::none_of(segments, is_lost)) return absl::OkStatus();
  if (!info.name.empty()) return AboutIndex(info.name, LostMappingError());
  return absl::DataLossError("the temporary file of the index became unreadable; make it again");
}

bool IndexState::HasLostFile() const {
  return std::ranges::any_of(segments, [](const HeldSegment& segment) {
    return segment.file != nullptr && segment.file->mapping->lost();
  });
}

}  // namespace clserve
