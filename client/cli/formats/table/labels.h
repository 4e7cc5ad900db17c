// Reads the ids and the attributes in a table. docs/reference/file-formats.md gives the rules.
#pragma once

#include "client/cli/formats/table/table.h"
#include "common/series.h"

namespace clserve::cli {

// Some columns as TableOptions::columns gives them, and perhaps their type.
struct TypedColumns {
  std::string columns;
  std::optional<SeriesType> type;
};

// Such as "year", "5-" or "zip:string".
TypedColumns ParseTypedColumns(absl::string_view text);

struct LabelOptions {
  // With empty `columns`, the ids are the table's only column.
  std::optional<TypedColumns> ids;
  std::vector<TypedColumns> attributes;
  // The attributes that an index has already. Their types hold unless others are given, and if
  // `attributes` is empty, the columns with their names are read.
  AttributeTypes known_types;
  // The table has the points too, so it is laid out as ParseTable finds. Another may be all text.
  bool has_points = false;
  // How many rows there should be, if that is known.
  std::optional<int64_t> rows;
};

struct TableLabels {
  int64_t rows = 0;
  std::optional<Series> ids;
  // One that has no type, as no cell has a value, is left out.
  Attributes attributes;
};

absl::StatusOr<TableLabels> ParseLabels(absl::string_view file, const LabelOptions& wanted,
                                        const TableOptions& options);

}  // namespace clserve::cli
