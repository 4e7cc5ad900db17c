// An index's rows as clients give and get them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/index_info.h"
#include "common/series.h"
#include "common/tensor.h"

namespace clserve {

// `count` rows from `first` on, which must exist.
Series RowsOf(const Series& series, int64_t first, int64_t count);

// Some of the rows of an index.
struct RowBatch {
  // Sets `ids` or `string_ids`, as suits their type.
  void SetIds(const Series& given);
  // The id of a row, from `ids` or `string_ids`. It has no value if the batch has neither.
  Cell IdAt(int64_t row) const;
  // `some_points`, with the ids and attributes of as many of these rows, from `first` on.
  RowBatch WithLabelsOf(Tensor some_points, int64_t first) const;

  // [n, d], where n may be 0. Every batch has the same type and the same d.
  Tensor points;
  // int64 [n], in every batch or in none.
  std::optional<Tensor> ids = {};
  // In place of `ids`.
  std::optional<Series> string_ids = {};
  // A batch may leave out those that its rows lack.
  Attributes attributes = {};
};

// What an upsert or a deletion of rows did.
struct ChangeResult {
  IndexInfo index;
  // The rows that were replaced or deleted.
  int64_t removed_rows = 0;
  // An upsert's rows are numbered from here. These are their ids if the index has no others.
  int64_t first_number = 0;
};

// What GetRows found. `found` and `rows` have an entry for each id that was asked for.
struct FoundRows {
  std::vector<bool> found;
  // The last row that has the id, or else zeros and no attributes.
  RowBatch rows;
  uint64_t generation = 0;
};

}  // namespace clserve
