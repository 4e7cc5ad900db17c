#include "client/cli/row_files.h"

#include "client/cli/column_names.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// From a file that is no table: one axis or one column, of any integer type.
absl::StatusOr<Series> ReadIntegerIds(const InputFile& file) {
  ASSIGN_OR_RETURN(const Array array, file.Read({}));
  const TensorSpec& spec = array.tensor.spec;
  if (IsFloat(spec.dtype) || spec.rank() == 0 || spec.elements() != spec.shape[0]) {
    return Invalid(file.path, " is ", spec.ToString(), "; ids are one column of integers");
  }
  SeriesBuilder ids(SeriesType::kInt64);
  for (int64_t i = 0; i < spec.shape[0]; ++i) {
    const int64_t id = SizeOf(spec.dtype) == sizeof(int64_t)
                           ? array.tensor.As<int64_t>()[i]
                           : static_cast<int64_t>(array.tensor.At(i));
    if (!IsSigned(spec.dtype) && id < 0) {
      return Invalid(file.path, ": the id in row ", i, " does not fit int64");
    }
    ids.AddInt64(id);
  }
  return std::move(ids).Build();
}

absl::StatusOr<TableLabels> ReadLabels(const InputFile& file, const LabelOptions& wanted,
                                       const TableOptions& table) {
  if (file.is_table()) return file.ParseLabels(wanted, table);
  if (!wanted.attributes.empty() || !wanted.ids || !wanted.ids->columns.empty()) {
    return Invalid(file.path, " is not a table, as --ids-column and --attributes need",
                   wanted.has_points ? "; name one with --labels" : "");
  }
  ASSIGN_OR_RETURN(const Series ids, ReadIntegerIds(file));
  return TableLabels{ids.rows, ids};
}

LabelOptions WantedLabels(const RowArguments& arguments, const IndexInfo* index) {
  LabelOptions wanted{.ids = arguments.ids_column,
                      .attributes = arguments.attributes,
                      .has_points = arguments.labels.empty() && arguments.ids.empty()};
  if (!arguments.ids.empty() && !wanted.ids) wanted.ids.emplace();
  if (index == nullptr) return wanted;
  if (wanted.ids && !wanted.ids->type) wanted.ids->type = KindOfIds(*index);
  wanted.known_types = index->attribute_types;
  return wanted;
}

// Whether these are 0, 1, 2 and so on, which stand in a header for coordinates that have no names.
bool AreNumbered(const std::vector<std::string>& names) {
  size_t number = 0;
  return std::ranges::all_of(names, [&](auto& name) { return name == absl::StrCat(number++); });
}

}  // namespace

std::optional<SeriesType> KindOfIds(const IndexInfo& index) {
  if (index.has_string_ids) return SeriesType::kString;
  if (index.points.shape[0] > 0) return SeriesType::kInt64;
  return std::nullopt;
}

absl::StatusOr<FileRows> FileRows::Read(const RowArguments& arguments, TableOptions table,
                                        const IndexInfo* index) {
  LabelOptions wanted = WantedLabels(arguments, index);
  const TableOptions given = table;
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs({arguments.points}, table));
  if (index != nullptr) {
    table.expected_columns = index->columns;
    // Straight to the index's type, so that a float is rounded only once.
    table.dtype = table.dtype.value_or(index->points.dtype);
  }
  if (wanted.has_points) {
    if (wanted.ids) table.label_columns.push_back(wanted.ids->columns);
    for (const TypedColumns& some : wanted.attributes) table.label_columns.push_back(some.columns);
  }

  FileRows read{files[0]};
  ASSIGN_OR_RETURN(read.large, read.file.LargeRows());
  ASSIGN_OR_RETURN(const Array points,
                   read.large ? Array{{read.large->spec}} : read.file.Read(table));
  read.rows.points = points.tensor;
  read.columns = ColumnNames(points);
  const bool may_have_labels = !table.label_columns.empty() || !table.columns.empty();
  if (may_have_labels && AreNumbered(read.columns)) read.columns.clear();
  const bool may_have_known =
      !wanted.known_types.empty() && (points.is_table || !wanted.has_points);
  if (!wanted.ids && wanted.attributes.empty() && !may_have_known) {
    if (!wanted.has_points) return Invalid("--labels needs --ids-column or --attributes");
    return read;
  }
  if (points.tensor.spec.rank() == 0) return read;

  wanted.rows = points.tensor.spec.shape[0];
  ASSIGN_OR_RETURN(const InputFile file,
                   wanted.has_points
                       ? read.file
                       : InputFile::Open(arguments.ids.empty() ? arguments.labels : arguments.ids));
  ASSIGN_OR_RETURN(TableLabels labels, ReadLabels(file, wanted, wanted.has_points ? table : given));
  if (labels.rows != wanted.rows) {
    return Invalid("there are ", Counted(labels.rows, wanted.ids ? "id" : "row"), " for ",
                   Counted(*wanted.rows, "point"), "; each point needs one",
                   labels.rows == *wanted.rows + 1 && file.is_table()
                       ? ". If the first line is a header, name its column with --ids-column"
                       : "");
  }
  if (labels.ids) read.rows.SetIds(*labels.ids);
  read.rows.attributes = std::move(labels.attributes);
  return read;
}

size_t FileRows::TotalBytes() const {
  size_t bytes = rows.points.spec.bytes() + (rows.ids ? rows.ids->data.size() : 0) +
                 (rows.string_ids ? rows.string_ids->bytes() : 0);
  for (const auto& [name, series] : rows.attributes) bytes += series.bytes();
  return bytes;
}

absl::StatusOr<Series> ReadIdList(const std::string& path, const TypedColumns& column,
                                  const TableOptions& table) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path, table));
  ASSIGN_OR_RETURN(const TableLabels labels, ReadLabels(file, {.ids = column}, table));
  return labels.ids.value_or(Series());
}

}  // namespace clserve::cli
