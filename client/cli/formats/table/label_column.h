// Turns the cells of one column of ids or of an attribute into a Series.
#pragma once

#include "client/cli/formats/table/labels.h"
#include "client/cli/formats/table/layout.h"
#include "common/series.h"

namespace clserve::cli {

struct LabelColumn {
  // Sets `type` from the cells, unless it is set or no cell has a value.
  void InferType();
  bool is_numeric() const { return type == SeriesType::kInt64 || type == SeriesType::kFloat64; }
  // `type` must be set. The cells must lie in the layout's text.
  absl::StatusOr<Series> Read(const TableLayout& layout) const;

  // Counted from 0.
  size_t number = 0;
  // Every row must then have a value, which is an integer or a string.
  bool is_ids = false;
  std::optional<SeriesType> type;
  bool type_is_inferred = false;
  // As they were written, with any quotes.
  std::vector<absl::string_view> cells = {};
};

// The columns that are `wanted`, still without cells. The ids come first, if they are among them.
// `names` gets a name for each column.
absl::StatusOr<std::vector<LabelColumn>> ChooseLabels(const LabelOptions& wanted,
                                                      const TableLayout& layout,
                                                      std::vector<std::string>& names);

}  // namespace clserve::cli
