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
  ASSIGN_OR_RETURN(RowSet rows, condition_
                                    ? RememberedRowsMeeting(*condition_, labels, budget, interrupt)
                                    : RowSet::All(labels.rows));
  return ApplyIds(std::move(rows), labels, budget);
}

RowSet RowFilter::ApplyIds(RowSet rows, const Labels& labels, Budget& budget) const {
  if (terms_.allow_ids) rows = rows.And(labels.RowsWithIds(*terms_.allow_ids, budget));
  if (terms_.deny_ids) rows = rows.Without(labels.RowsWithIds(*terms_.deny_ids, budget));
  return rows;
}

absl::StatusOr<RowSet> RowFilter::AmongListed(const Labels& labels, std::span<const int64_t> rows,
                                              Budget& budget) const {
  RowLabels listed{.rows = std::ssize(rows)};
  for (const absl::string_view name : AttributesOf(*condition_)) {
    const auto found = labels.attributes.find(name);
    if (found == labels.attributes.end()) continue;
    SeriesBuilder values(found->second.type);
    for (const int64_t row : rows) values.AddRowOf(found->second, row);
    listed.attributes.emplace(name, std::move(values).Build());
  }
  return RowsMeeting(*condition_, Labels(std::move(listed)), budget, absl::OkStatus);
}

}  // namespace clserve
