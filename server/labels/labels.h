#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "common/mutex.h"
#include "server/labels/value_table.h"

namespace clserve {

// How many rows of a series of rising integers are below `value`. This is a binary search.
int64_t CountBelow(const Series& rising, int64_t value);

// All that the rows of a segment have beside their coordinates. Each series has `rows` rows.
struct RowLabels {
  // Each row has a number in its index's order of writing, which it keeps through compaction.
  int64_t NumberAt(int64_t row) const {
    return numbers ? numbers->Int64At(row) : first_number + row;
  }
  // What a search returns as the index of a row.
  int64_t IndexAt(int64_t row) const {
    const Series* indices = ReturnedIndices();
    return indices != nullptr ? indices->Int64At(row) : first_number + row;
  }
  // The series of IndexAt for all rows, or null if each row's is first_number + row.
  const Series* ReturnedIndices() const {
    if (ids && ids->type == SeriesType::kInt64) return &*ids;
    return numbers ? &*numbers : nullptr;
  }

  int64_t rows = 0;
  // The numbers are consecutive from `first_number` on, or else they are `numbers`, which rise.
  int64_t first_number = 0;
  std::optional<Series> numbers = {};
  // Integers or strings, with none missing. Without them, a row's number is its id.
  std::optional<Series> ids = {};
  // An attribute of the index that none of these rows has may be left out.
  Attributes attributes = {};
  // How much of these series counts against the host budget. Mapped files do not.
  size_t host_bytes = 0;
};

// Labels that never change, with the tables and results that speed up questions about them. Those
// are made on first need, and kept if `budget` has room to spare; the answers are the same
// without them. Thread-safe. The calls may take as long as reading a series does.
class Labels : public RowLabels {
 public:
  explicit Labels(RowLabels labels) : RowLabels(std::move(labels)) {}

  // The rows, live or not, whose id is one of `wanted`. Ids of another type match nothing.
  RowSet RowsWithIds(const Series& wanted, Budget& budget) const;
  // Visits the same rows in any order, some perhaps more than once.
  void ForEachRowWithIds(const Series& wanted, Budget& budget,
                         absl::FunctionRef<void(int64_t)> visit) const;
  // For each id, the last row in `among` that has it, or else -1.
  std::vector<int64_t> LastRowOfEachId(const Series& wanted, const RowSet& among,
                                       Budget& budget) const;
  // Builds the table that RowsWithIds and LastRowOfEachId use, so that their first call is as fast
  // as the rest.
  void PrepareForIds(Budget& budget) const;
  // Whether the ids are integers that rise from row to row, as the rows' numbers do. Such ids are
  // all different, and need no table.
  bool IdsRise() const;

  // RowsWithValues of value_table.h, for one of these labels' series.
  RowSet RowsWithValues(const Series& series, const Series& wanted, Budget& budget) const;

  // A cache of the results of recent filters. A key must always stand for the same set.
  std::optional<RowSet> Recall(absl::string_view key) const;
  void Remember(std::string key, const RowSet& set, Budget& budget) const;

  // `host_bytes`, plus the memory of the tables and the cached results.
  size_t HostBytes() const;

 private:
  struct Remembered {
    std::string key;
    RowSet set;
    Budget::Lease lease;
  };

  // Null if the series is short or there is no room.
  const ValueTable* TableOf(const Series& series, Budget& budget) const;
  // The row with this id, or -1. The ids must rise.
  int64_t RowOfRisingId(int64_t id) const;
  bool CanMatch(const Series& wanted) const;

  mutable std::once_flag ids_checked_;
  mutable bool ids_rise_ = false;
  // Held while a table is built, so that it is built once.
  mutable Mutex build_mutex_;
  mutable Mutex mutex_;
  mutable std::map<const Series*, ValueTable> tables_ ABSL_GUARDED_BY(mutex_);
  // The most recently used first.
  mutable std::list<Remembered> remembered_ ABSL_GUARDED_BY(mutex_);
};

using LabelsPtr = std::shared_ptr<const Labels>;

}  // namespace clserve
