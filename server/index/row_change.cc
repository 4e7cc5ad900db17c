#include "server/index/row_change.h"

#include <algorithm>

#include "server/index/label_rules.h"
#include "server/labels/row_filter.h"

namespace clserve {
namespace {

void RemoveRowsWithIds(const Series& ids, const IndexState& state, Budget& budget, Delta& delta) {
  for (const HeldSegment& segment : state.segments) {
    // A list costs time in proportion to the ids, and a set in proportion to the segment.
    std::vector<int64_t> rows;
    segment.labels->ForEachRowWithIds(ids, budget, [&](int64_t row) {
      if (segment.live.Contains(row)) rows.push_back(row);
    });
    std::ranges::sort(rows);
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    AppendNumbers(*segment.labels, rows, delta.removed);
  }
}

absl::Status DecideUpsert(const RowChange& change, const IndexState& state, Budget& budget,
                          Delta& delta) {
  if (change.origin != state.origin) {
    return absl::AbortedError("it was replaced while the rows arrived; send them again");
  }
  if (!change.rows) return absl::OkStatus();
  const std::optional<Series>& ids = change.rows->labels->ids;
  RETURN_IF_ERROR(
      CheckKindOfIds(ids ? std::optional(ids->type) : std::nullopt, state.info, state.next_number));
  ASSIGN_OR_RETURN(HeldSegment added, FitSegment(*change.rows, state.next_number,
                                                 state.info.attribute_types, state.info.options));
  if (ids) RemoveRowsWithIds(*ids, state, budget, delta);
  if (!added.live.is_all()) {
    AppendNumbers(*added.labels, added.live.Complement(), delta.removed);
    added.live = RowSet::All(added.live.size());
  }
  delta.added = std::move(added);
  return absl::OkStatus();
}

absl::Status DecideDeletion(const RowChange& change, const IndexState& state, Budget& budget,
                            const Interrupt& interrupt, Delta& delta) {
  if (change.where.empty()) {
    RETURN_IF_ERROR(CheckWantedIds(change.ids, state.info, "ids"));
    RemoveRowsWithIds(change.ids, state, budget, delta);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Condition condition,
                   ParseCondition(change.where, state.info.attribute_types));
  if (IsEmpty(condition)) {
    return Invalid(
        "where has no condition, so it would delete every row; to mean that, replace "
        "or delete the index");
  }
  for (const HeldSegment& segment : state.segments) {
    ASSIGN_OR_RETURN(const RowSet found,
                     RowsMeeting(condition, *segment.labels, budget, interrupt));
    AppendNumbers(*segment.labels, found.And(segment.live), delta.removed);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RowSet> LastOfEachId(const HeldSegment& segment, Budget& budget) {
  const Labels& labels = *segment.labels;
  if (labels.rows == 1 || labels.IdsRise()) return segment.live;
  // The memory that each row takes in `last`, and in the hash table that fills it.
  constexpr size_t kBytesOfRow = 64;
  ASSIGN_OR_RETURN(const Budget::Lease room, budget.Reserve(labels.rows * kBytesOfRow));
  const std::vector<int64_t> last = labels.LastRowOfEachId(*labels.ids, segment.live, budget);
  return RowSet::Where(labels.rows, 0, [&](int64_t row) { return last[row] == row; });
}

absl::StatusOr<HeldSegment> FitSegment(HeldSegment segment, int64_t first_number,
                                       AttributeTypes types, const IndexOptions& options) {
  RowLabels labels = *segment.labels;
  ASSIGN_OR_RETURN(const bool converted, ConformAttributes(labels.attributes, types));
  if (!converted && labels.first_number == first_number) return segment;
  labels.first_number = first_number;
  return Relabelled(std::move(segment), std::move(labels), options);
}

absl::StatusOr<Delta> DecideChange(const RowChange& change, const IndexState& state, Budget& budget,
                                   const Interrupt& interrupt) {
  RETURN_IF_ERROR(change.terms.CheckGeneration(state.info.generation));
  Delta delta{.generation = state.info.generation + 1};
  RETURN_IF_ERROR(change.kind == RowChange::Kind::kUpsert
                      ? DecideUpsert(change, state, budget, delta)
                      : DecideDeletion(change, state, budget, interrupt, delta));
  return delta;
}

absl::Status ReusedRequestId() {
  return Invalid(
      "change.request_id was used for another kind of change; each change needs an id "
      "of its own");
}

}  // namespace clserve
