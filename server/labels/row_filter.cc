#include "server/labels/row_filter.h"

#include "common/status_macros.h"

namespace clserve {

absl::Status CheckWantedIds(const Series& ids, const IndexInfo& index, absl::string_view field) {
  const bool are_strings = ids.type == SeriesType::kString;
  if (ids.rows == 0 || index.points.shape[0] == 0 || are_strings == index.has_string_ids) {
    return absl::OkStatus();
  }
  return Invalid(field, " has ", are_strings ? "strings" : "integers", ", and the rows' ids are ",
                 are_strings ? "integers" : "strings");
}

absl::StatusOr<RowFilter> RowFilter::Make(FilterTerms terms, const IndexInfo& index) {
  if (terms.deny_ids && terms.deny_ids->rows == 0) terms.deny_ids.reset();
  if (terms.allow_ids) RETURN_IF_ERROR(CheckWantedIds(*terms.allow_ids, index, "allow_ids"));
  if (terms.deny_ids) RETURN_IF_ERROR(CheckWantedIds(*terms.deny_ids, index, "deny_ids"));
  RowFilter filter;
  if (!terms.where.empty()) {
    ASSIGN_OR_RETURN(Condition condition, ParseCondition(terms.where, index.attribute_types));
    if (!IsEmpty(condition)) filter.condition_ = std::move(condition);
  }
  filter.terms_ = std::move(terms);
  return filter;
}

absl::StatusOr<RowSet> RowFilter::RowsOf(const Labels& labels, Budget& budget,
                                         absl::FunctionRef<absl::Status()> interrupt) const {
  // An attribute keeps its type, so the text of a condition always means the same for these rows.
  std::optional<RowSet> rows = condition_ ? labels.Recall(terms_.where) : RowSet::All(labels.rows);
  if (!rows) {
    ASSIGN_OR_RETURN(rows, RowsMeeting(*condition_, labels, budget, interrupt));
    labels.Remember(terms_.where, *rows, budget);
  }
  if (terms_.allow_ids) rows = rows->And(labels.RowsWithIds(*terms_.allow_ids, budget));
  if (terms_.deny_ids) rows = rows->Without(labels.RowsWithIds(*terms_.deny_ids, budget));
  return *rows;
}

}  // namespace clserve
