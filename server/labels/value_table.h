// Finds the rows of a series of integers, strings or lists of strings that have given values.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "common/series.h"
#include "server/base/budget.h"
#include "server/labels/row_set.h"

namespace clserve {

// A hash table from values to rows. The series must outlive it.
class ValueTable {
 public:
  // The memory that the table of a series takes. Empty if the series is too long to have one.
  static std::optional<size_t> BytesFor(const Series& series);

  // `lease` covers BytesFor.
  ValueTable(const Series& series, Budget::Lease lease);

  size_t bytes() const { return lease_.bytes(); }

  // The rows that may have the value in row `row` of `wanted`, in order.
  std::span<const uint32_t> Candidates(const Series& wanted, int64_t row) const;

 private:
  size_t BucketOf(const Series& series, int64_t entry) const;

  Budget::Lease lease_;
  // The rows of bucket b are rows_[starts_[b]] to rows_[starts_[b + 1] - 1].
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> rows_;
};

// The rows of `series` whose value, or a member of whose list, is one of `wanted`. `wanted` has
// integers if `series` has, and otherwise strings, and none of its values is missing. Without a
// `table`, every row is read.
RowSet RowsWithValues(const Series& series, const ValueTable* table, const Series& wanted);
// Visits the same rows in any order, some perhaps more than once.
void ForEachRowWithValues(const Series& series, const ValueTable* table, const Series& wanted,
                          absl::FunctionRef<void(int64_t)> visit);

// For each of `wanted`, the last row in `among` that has it, or else -1. `series` has no lists.
std::vector<int64_t> LastRowOfEach(const Series& series, const ValueTable* table,
                                   const Series& wanted, const RowSet& among);

// Whether `test` holds for the string in a row, or for any member of the list there.
template <typename Test>
bool AnyStringOf(const Series& series, int64_t row, const Test& test) {
  if (series.type == SeriesType::kString) return series.Has(row) && test(series.StringAt(row));
  for (auto [member, end] = series.ListAt(row); member < end; ++member) {
    if (test(series.StringAt(member))) return true;
  }
  return false;
}

}  // namespace clserve
