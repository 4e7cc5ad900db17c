#pragma once

#include <optional>
#include <string>

#include "common/index_info.h"
#include "server/labels/condition.h"

namespace clserve {

// For ids that are to be looked up: INVALID_ARGUMENT if the index has rows, and their ids are of
// another kind.
absl::Status CheckWantedIds(const Series& ids, const IndexInfo& index, absl::string_view field);

// A Filter of labels.proto, as a request gives it.
struct FilterTerms {
  std::string where = {};
  std::optional<Series> allow_ids = {};
  std::optional<Series> deny_ids = {};
};

// The rows that a search is limited to. By default, all.
class RowFilter {
 public:
  RowFilter() = default;
  // INVALID_ARGUMENT unless the terms suit the index.
  static absl::StatusOr<RowFilter> Make(FilterTerms terms, const IndexInfo& index);

  bool keeps_all() const { return !condition_ && !has_ids(); }
  bool has_ids() const { return terms_.allow_ids || terms_.deny_ids; }
  const std::string& where() const { return terms_.where; }
  const std::optional<Condition>& condition() const { return condition_; }
  // True only if both keep the same rows. Lists of ids are not compared.
  bool IsSameAs(const RowFilter& other) const {
    return this == &other || (!has_ids() && !other.has_ids() && terms_.where == other.terms_.where);
  }

  // The rows that it keeps, live or not. Without ids, a filter that is used again usually gets a
  // set of the same identity. `interrupt` is as in RowsMeeting.
  absl::StatusOr<RowSet> RowsOf(const Labels& labels, Budget& budget,
                                absl::FunctionRef<absl::Status()> interrupt) const;
  // Those of `rows` that the lists of ids keep.
  RowSet ApplyIds(RowSet rows, const Labels& labels, Budget& budget) const;
  // The places in `rows` of those that the condition keeps. There must be one, and ids are ignored.
  absl::StatusOr<RowSet> AmongListed(const Labels& labels, std::span<const int64_t> rows,
                                     Budget& budget) const;

 private:
  FilterTerms terms_;
  std::optional<Condition> condition_;
};

}  // namespace clserve
