#include "client/cli/formats/container/stored_part.h"

#include <mutex>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/astropy_header.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/label_column.h"
#include "client/program/text.h"
#include "common/exact_conversion.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr size_t kMostPartsListed = 20;

// Runs calls to a module, one thread at a time: its library need not be built for several.
absl::Status InModule(const std::function<void()>& calls) try {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  calls();
  return absl::OkStatus();
} catch (const std::runtime_error& error) {
  return Invalid(Printable(error.what()));
}

std::string ListOfParts(std::span<const std::string> names) {
  const auto shown = names.first(std::min(names.size(), kMostPartsListed));
  return Printable(absl::StrJoin(shown, ", ")) + (shown.size() < names.size() ? ", ..." : "");
}

int64_t EntriesOf(const Field& field) { return field.shape.empty() ? 1 : field.shape[0]; }

// The elements in each entry.
int64_t WidthOf(const Field& field) {
  if (field.shape.empty()) return 1;
  return TensorSpec{.shape = {field.shape.begin() + 1, field.shape.end()}}.elements();
}

absl::Status RefuseElement(const Field& field, int64_t position, const auto&... reason) {
  return Invalid("row ", position / WidthOf(field),
                 field.name.empty() ? "" : " of " + Quoted(field.name), " ", reason...);
}

absl::Status RefuseUnreadable(const Field& field) {
  return Invalid(Quoted(field.name), " holds ", Printable(field.description));
}

// An array's nulls become NaN, in a float type that holds its other values.
DataType TypeOfArray(const Field& field) {
  if (!field.may_have_nulls || IsFloat(field.dtype)) return field.dtype;
  return SizeOf(field.dtype) <= 2 ? DataType::kFloat32 : DataType::kFloat64;
}

// The types in which a table is tried, of which the first that holds it exactly is taken.
std::vector<DataType> TypesForTable(std::span<const Field* const> columns) {
  std::vector<DataType> types = {DataType::kFloat64, DataType::kInt64, DataType::kUint64};
  const DataType first = columns[0]->dtype;
  if (absl::c_all_of(columns, [&](const Field* column) { return column->dtype == first; })) {
    types.insert(types.begin(), first);
  }
  return types;
}

// A column of vectors is one column of the matrix for each of their elements.
void NameColumns(std::span<const Field* const> columns, const std::vector<std::string>& names,
                 Array& table) {
  // On its own it is like a matrix, whose columns are matched by position.
  if (columns.size() == 1 && WidthOf(*columns[0]) > 1) return;
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t width = WidthOf(*columns[i]);
    for (int64_t k = 0; k < width; ++k) {
      table.names.push_back(width == 1 ? names[i] : absl::StrCat(names[i], "[", k, "]"));
      table.units.push_back(columns[i]->unit);
    }
  }
}

// False if the series' type cannot hold the number.
template <typename T>
bool AddToSeries(T number, SeriesBuilder& series) {
  int64_t integer = 0;
  double real = 0;
  std::string text;
  const bool is_integer = ConvertNumber(number, integer) == Conversion::kExact;
  switch (series.type()) {
    case SeriesType::kInt64:
      series.AddInt64(integer);
      return is_integer;
    case SeriesType::kBool:
      series.AddBool(integer == 1);
      return is_integer && (integer == 0 || integer == 1);
    case SeriesType::kFloat64:
      if (ConvertNumber(number, real) != Conversion::kExact) return false;
      series.AddFloat64(real);
      return true;
    case SeriesType::kString:
      AppendNumber(text, number);
      series.AddString(text);
      return true;
    case SeriesType::kStringList:
      break;
  }
  return false;
}

SeriesType NaturalType(const Field& field) {
  if (field.kind == Field::Kind::kText) return SeriesType::kString;
  if (field.kind == Field::Kind::kBooleans) return SeriesType::kBool;
  return IsFloat(field.dtype) ? SeriesType::kFloat64 : SeriesType::kInt64;
}

}  // namespace

const ContainerFormat* ContainerFormatOf(absl::string_view file) {
  for (const ContainerFormat& format : kContainerFormats) {
    if (absl::StartsWith(file, format.signature)) return &format;
  }
  return nullptr;
}

absl::StatusOr<StoredPart> StoredPart::Open(const Bytes& file, const ContainerFormat& format,
                                            const Opener& open, const std::string& name,
                                            size_t max_bytes) {
  StoredPart stored;
  stored.file_ = file;
  stored.max_bytes_ = max_bytes;
  std::vector<std::string> names;
  bool is_open = false;
  RETURN_IF_ERROR(InModule([&] {
    stored.container_.reset(open(file.view().data(), file.size()));
    if (!name.empty()) is_open = stored.container_->Open(name, stored.part_);
    if (!is_open) names = stored.container_->ListParts();
    if (name.empty() && names.size() == 1)
      is_open = stored.container_->Open(names[0], stored.part_);
  }));
  if (is_open && !stored.part_.fields.empty()) {
    RETURN_IF_ERROR(stored.CheckShapes());
    const auto units = UnitsInAstropyHeader(stored.part_.astropy_header);
    for (Field& field : stored.part_.fields) {
      if (units.contains(field.name)) field.unit = units.at(field.name);
    }
    return stored;
  }
  if (names.empty()) return Invalid("it has no ", format.part, " with data");
  if (!name.empty()) {
    return Invalid("it has no ", format.part, " ", Quoted(name), " with data; it has ",
                   ListOfParts(names));
  }
  return Invalid("it has ", Counted(names.size(), format.part), " with data: ", ListOfParts(names),
                 "; pick one with ", format.flag,
                 " NAME for a command's main inputs, or write FILE:NAME");
}

absl::Status StoredPart::CheckShapes() const {
  const Field* first = nullptr;
  for (const Field& field : part_.fields) {
    if (field.kind == Field::Kind::kUnreadable) continue;
    RETURN_IF_ERROR((TensorSpec{field.dtype, field.shape}.Validate(Quoted(field.name))));
    if (first == nullptr) first = &field;
    if (!is_table() || (!field.shape.empty() && field.shape[0] == first->shape[0])) continue;
    return Invalid("it is not a table, as ", Quoted(first->name), " is ", FormatShape(first->shape),
                   " and ", Quoted(field.name), " is ", FormatShape(field.shape));
  }
  return absl::OkStatus();
}

absl::Status StoredPart::CheckSize(const Field& field, ExactNumber bytes) const {
  if (bytes <= max_bytes_) return absl::OkStatus();
  return Invalid("its data, with the shape ", FormatShape(field.shape),
                 ", would not fit the memory, which is ", FormatBytes(max_bytes_));
}

TableLayout StoredPart::Layout() const {
  TableLayout layout{.width = part_.fields.size()};
  for (const Field& field : part_.fields) layout.names.push_back(field.name);
  return layout;
}

absl::StatusOr<StoredPart::Numbers> StoredPart::ReadNumbers(size_t number, int64_t first,
                                                            int64_t count) const {
  const Field& field = part_.fields[number];
  TensorSpec spec{field.dtype, field.shape};
  if (spec.rank() > 0) spec.shape[0] = count;
  RETURN_IF_ERROR(CheckSize(field, spec.bytes()));
  Numbers numbers{Tensor::Allocate(spec),
                  std::string(field.may_have_nulls ? spec.elements() : 0, 0)};
  if (spec.elements() == 0) return numbers;
  RETURN_IF_ERROR(InModule([&] {
    container_->ReadNumbers(number, first, count, numbers.tensor.data.data(), numbers.nulls.data());
  }));
  return numbers;
}

absl::StatusOr<StoredPart::Numbers> StoredPart::ReadColumn(size_t number) const {
  const Field& field = part_.fields[number];
  ASSIGN_OR_RETURN(Numbers column, ReadNumbers(number, 0, EntriesOf(field)));
  // astropy saves which values of a column are masked as a column of its own.
  const auto mask = std::ranges::find(part_.fields, field.name + ".mask", &Field::name);
  if (mask != part_.fields.end() && mask->kind == Field::Kind::kBooleans &&
      mask->shape == field.shape) {
    ASSIGN_OR_RETURN(const Numbers masked,
                     ReadNumbers(mask - part_.fields.begin(), 0, EntriesOf(field)));
    column.nulls = std::string(masked.tensor.data.view());
  }
  return column;
}

absl::Status StoredPart::Place(const Field& field, const Numbers& given,
                               std::optional<double> missing, bool may_round, const Tensor& matrix,
                               int64_t column) {
  const int64_t rows = matrix.spec.shape[0];
  const int64_t width = WidthOf(field);
  const DataType type = matrix.spec.dtype;
  return VisitDataType(given.tensor.spec.dtype, [&]<typename From>(From /*zero*/) {
    return VisitDataType(type, [&]<typename To>(To /*zero*/) {
      const std::span<const From> numbers = given.tensor.As<From>();
      To* out = matrix.As<To>().data() + column;
      for (int64_t row = 0, i = 0; row < rows; ++row, out += matrix.spec.shape[1]) {
        for (int64_t k = 0; k < width; ++k, ++i) {
          if (given.IsNull(i) && !missing) {
            return RefuseElement(field, i,
                                 "is a missing value; pass --missing NUMBER (such as nan)");
          }
          const Conversion done =
              given.IsNull(i) ? ConvertNumber(*missing, out[k]) : ConvertNumber(numbers[i], out[k]);
          if (done == Conversion::kExact || (done == Conversion::kRounded && may_round)) continue;
          return RefuseElement(field, i, "does not fit ", NameOf(type), " exactly");
        }
      }
      return absl::OkStatus();
    });
  });
}

absl::StatusOr<Tensor> StoredPart::ReadArray(int64_t first, int64_t count) const {
  const Field& field = part_.fields[0];
  if (field.kind == Field::Kind::kUnreadable) return RefuseUnreadable(field);
  ASSIGN_OR_RETURN(const Numbers stored, ReadNumbers(0, first, count));
  if (!field.may_have_nulls) return stored.tensor;
  const TensorSpec spec{TypeOfArray(field), {count, WidthOf(field)}};
  RETURN_IF_ERROR(CheckSize(field, spec.bytes()));
  Tensor array = Tensor::Allocate(spec);
  RETURN_IF_ERROR(Place(field, stored, NAN, /*may_round=*/false, array, 0));
  array.spec.shape = stored.tensor.spec.shape;
  return array;
}

absl::StatusOr<Array> StoredPart::ReadTable(const TableOptions& options) const {
  TableLayout layout = Layout();
  RETURN_IF_ERROR(ChooseColumns(options, layout));
  std::vector<const Field*> fields;
  std::vector<std::string> names;
  int64_t width = 0;
  for (const size_t number : layout.columns) {
    const Field& field = *fields.emplace_back(&part_.fields[number]);
    if (field.kind == Field::Kind::kUnreadable) return RefuseUnreadable(field);
    if (field.kind == Field::Kind::kText) {
      return Invalid("the column ", Quoted(field.name), " is text; ", options.advice_on_text);
    }
    names.push_back(layout.names[number]);
    width += WidthOf(field);
    // Even without rows, each column takes room for its name.
    RETURN_IF_ERROR(CheckSize(
        field, ExactNumber{1} * width * (field.shape[0] * sizeof(double) + sizeof(std::string))));
  }
  const int64_t rows = fields[0]->shape[0];
  if (width == 0 || (rows == 0 && !options.may_be_empty)) return Invalid("the table is empty");
  std::optional<double> missing;
  if (!options.missing.empty()) ParsePlain(options.missing, missing.emplace());

  Array table{.is_table = true, .notes = layout.notes};
  NameColumns(fields, names, table);
  absl::Status failure;
  for (const DataType type : options.dtype ? std::vector{*options.dtype} : TypesForTable(fields)) {
    table.tensor = Tensor::Allocate({type, {rows, width}});
    absl::Status placed;
    int64_t column = 0;
    for (size_t i = 0; i < fields.size() && placed.ok(); column += WidthOf(*fields[i++])) {
      ASSIGN_OR_RETURN(const Numbers stored, ReadColumn(layout.columns[i]));
      placed = Place(*fields[i], stored, missing, options.dtype.has_value(), table.tensor, column);
    }
    if (placed.ok()) return table;
    failure.Update(placed);
  }
  return failure;
}

absl::StatusOr<Array> StoredPart::Read(const TableOptions& options) const {
  if (is_table()) return ReadTable(options);
  ASSIGN_OR_RETURN(Tensor tensor, ReadArray(0, EntriesOf(part_.fields[0])));
  return Array{std::move(tensor)};
}

std::optional<StoredRows> StoredPart::Rows() const {
  const Field& field = part_.fields[0];
  if (is_table() || field.kind == Field::Kind::kUnreadable) return std::nullopt;
  const TensorSpec spec{TypeOfArray(field), field.shape};
  if (spec.rank() != 2 || spec.elements() == 0) return std::nullopt;
  return StoredRows{
      spec, [part = *this](int64_t first, int64_t count) { return part.ReadArray(first, count); }};
}

absl::StatusOr<Series> StoredPart::ReadTexts(size_t number) const {
  const Field& field = part_.fields[number];
  RETURN_IF_ERROR(CheckSize(
      field, (ExactNumber{1} * field.text_bytes + sizeof(int64_t)) * (field.shape[0] + 1)));
  SeriesBuilder builder(SeriesType::kString);
  RETURN_IF_ERROR(InModule([&] {
    container_->ReadTexts(number, [&](std::string_view text) {
      builder.AddString({text.data(), text.size()});
    });
  }));
  const Series texts = std::move(builder).Build();
  for (int64_t row = 0; row < texts.rows; ++row) {
    if (!IsUtf8(texts.StringAt(row))) return RefuseElement(field, row, "is not UTF-8");
  }
  return texts;
}

absl::StatusOr<Series> StoredPart::ReadSeries(size_t number, std::optional<SeriesType> type) const {
  const Field& field = part_.fields[number];
  if (field.kind == Field::Kind::kUnreadable) return RefuseUnreadable(field);
  if (WidthOf(field) != 1) {
    return Invalid("the column ", Quoted(field.name), " does not have one value in each row");
  }
  SeriesBuilder series(type.value_or(NaturalType(field)));
  if (field.kind == Field::Kind::kText) {
    if (series.type() == SeriesType::kString) return ReadTexts(number);
    return Invalid("the column ", Quoted(field.name), " is text, and not ",
                   TypeWord(series.type()));
  }
  ASSIGN_OR_RETURN(const Numbers stored, ReadColumn(number));
  RETURN_IF_ERROR(VisitDataType(field.dtype, [&]<typename T>(T /*zero*/) {
    for (const T value : stored.tensor.As<T>()) {
      const int64_t row = series.rows();
      if (stored.IsNull(row) || std::isnan(Widened(value))) {
        series.AddMissing();
      } else if (!AddToSeries(value, series)) {
        return RefuseElement(field, row, "does not fit ", TypeWord(series.type()),
                             "; give the column another type, as in ", Printable(field.name),
                             ":string");
      }
    }
    return absl::OkStatus();
  }));
  return std::move(series).Build();
}

absl::StatusOr<TableLabels> StoredPart::ReadLabels(const LabelOptions& wanted,
                                                   const TableOptions& options) const {
  TableLayout layout = Layout();
  if (wanted.has_points) RETURN_IF_ERROR(ChooseColumns(options, layout));
  std::vector<std::string> names;
  ASSIGN_OR_RETURN(const std::vector<LabelColumn> columns, ChooseLabels(wanted, layout, names));
  TableLabels labels{.rows = EntriesOf(part_.fields[0])};
  for (size_t i = 0; i < columns.size(); ++i) {
    const Field& field = part_.fields[columns[i].number];
    std::optional<SeriesType> type = columns[i].type;
    if (columns[i].is_ids && !type && field.kind != Field::Kind::kText) type = SeriesType::kInt64;
    ASSIGN_OR_RETURN(Series series, ReadSeries(columns[i].number, type));
    for (int64_t row = 0; columns[i].is_ids && row < series.rows; ++row) {
      if (series.Has(row) &&
          (series.type != SeriesType::kString || !series.StringAt(row).empty())) {
        continue;
      }
      return RefuseElement(field, row, "is missing, and each row needs an id");
    }
    labels.rows = series.rows;
    (columns[i].is_ids ? labels.ids.emplace() : labels.attributes[names[i]]) = std::move(series);
  }
  return labels;
}

}  // namespace clserve::cli
