#include <cstring>
#include <numeric>

#include "absl/strings/match.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/layout.h"
#include "client/cli/formats/table/pieces.h"
#include "client/cli/formats/table/plain_rows.h"
#include "client/program/text.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Reads the numbers of a table whose layout is known.
class BodyReader {
 public:
  BodyReader(const TableLayout& layout, const TableOptions& options)
      : layout_(layout), options_(options) {}

  absl::StatusOr<Tensor> Read() const {
    absl::StatusOr<Tensor> tensor = ReadAs(options_.dtype.value_or(DataType::kFloat64));
    for (const DataType wider : {DataType::kInt64, DataType::kUint64}) {
      if (!absl::IsOutOfRange(tensor.status())) break;
      if (auto exact = ReadAs(wider); exact.ok()) tensor = std::move(exact);
    }
    return tensor;
  }

 private:
  absl::StatusOr<Tensor> ReadAs(DataType type) const {
    return ReadInPieces(layout_.body, [&](const std::vector<absl::string_view>& pieces) {
      return ReadPieces(pieces, type);
    });
  }

  absl::StatusOr<Tensor> ReadPieces(const std::vector<absl::string_view>& pieces,
                                    DataType type) const {
    // Each piece gets room for a row on each line. Comments and blank lines leave gaps, which are
    // closed afterwards.
    std::vector<size_t> starts(pieces.size() + 1);
    InParallel(pieces.size(), [&](size_t i) {
      const size_t lines = CountLineEnds(pieces[i]) + (absl::EndsWith(pieces[i], "\n") ? 0 : 1);
      starts[i + 1] = std::min(lines, pieces[i].size() / layout_.width + 1);
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    const size_t row_bytes = layout_.columns.size() * SizeOf(type);
    const Bytes data = Bytes::Allocate(starts.back() * row_bytes);
    std::vector<absl::StatusOr<size_t>> counts(pieces.size());
    InParallel(pieces.size(), [&](size_t i) {
      counts[i] = VisitDataType(type, [&]<typename T>(T /*zero*/) {
        return ReadRows(pieces[i], reinterpret_cast<T*>(data.data() + starts[i] * row_bytes));
      });
    });
    size_t rows = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      ASSIGN_OR_RETURN(const size_t count, counts[i]);
      if (rows < starts[i]) {
        std::memmove(data.data() + rows * row_bytes, data.data() + starts[i] * row_bytes,
                     count * row_bytes);
      }
      rows += count;
    }
    const Shape shape = {static_cast<int64_t>(rows), static_cast<int64_t>(layout_.columns.size())};
    return Tensor{{type, shape}, data.Sub(0, rows * row_bytes)};
  }

  // Returns the number of rows. OUT_OF_RANGE says that the default type would round an integer.
  template <typename T>
  absl::StatusOr<size_t> ReadRows(absl::string_view text, T* out) const {
    size_t rows = 0;
    std::string plain;
    PlainRowReader<T> plain_rows(layout_);
    for (Record record;;) {
      for (; plain_rows.Take(text, out); ++rows) out += layout_.columns.size();
      if (!TakeRecord(text, layout_.dialect, record)) return rows;
      ASSIGN_OR_RETURN(const bool is_row, IsRow(record, layout_, options_));
      if (!is_row) continue;
      for (const size_t column : layout_.columns) {
        absl::string_view number = record.cells[column];
        T& value = *out++;
        if (layout_.decimal_mark != '.' || ParsePlain(number, value) != NumberFault::kNone) {
          number = Respell(number, plain);
          const NumberFault fault = ParsePlain(number, value);
          if (fault != NumberFault::kNone) return CellError(record, column, fault, DataTypeOf<T>());
        }
        if constexpr (std::is_same_v<T, double>) {
          if (!options_.dtype && IsRoundedInteger(number, value)) return Rounded(record, column);
        }
      }
      ++rows;
    }
  }

  // The plain form of a cell, which may lie in `buffer`; empty if it has none.
  absl::string_view Respell(absl::string_view cell, std::string& buffer) const {
    if (!options_.missing.empty() && IsMissing(cell)) return options_.missing;
    return MakePlain(cell, layout_.decimal_mark, buffer) ? absl::string_view(buffer) : "";
  }

  absl::Status CellError(const Record& record, size_t column, NumberFault fault,
                         DataType type) const {
    const std::string place = layout_.Describe(record, column);
    const absl::string_view cell = record.cells[column];
    if (fault == NumberFault::kOutOfRange) return Invalid(place, " does not fit ", NameOf(type));
    if (fault == NumberFault::kNotWhole) {
      return Invalid(place, " is not a whole number for ", NameOf(type));
    }
    if (IsMissing(cell)) {
      return Invalid(place,
                     " is a missing value; fill it in, or pass --missing NUMBER (such as nan)",
                     options_.columns.empty() ? ", or leave the column out with --columns" : "");
    }
    if (IsNumber(cell)) {
      return Invalid(place, " does not have this table's decimal mark '",
                     std::string(1, layout_.decimal_mark), "'");
    }
    return Invalid(place, " is not a number; ", options_.advice_on_text);
  }

  absl::Status Rounded(const Record& record, size_t column) const {
    return absl::OutOfRangeError(
        absl::StrCat(layout_.Describe(record, column),
                     " does not fit float64 exactly, nor the table a 64-bit integer type; leave "
                     "the column out with --columns, or pass --dtype float64 to round it"));
  }

  const TableLayout& layout_;
  const TableOptions& options_;
};

}  // namespace

absl::StatusOr<Array> ParseTable(absl::string_view file, const TableOptions& options) {
  std::string converted;
  ASSIGN_OR_RETURN(const absl::string_view text, TableText(file, options, converted));
  ASSIGN_OR_RETURN(TableLayout layout, FindTableLayout(text, options));
  RETURN_IF_ERROR(ChooseColumns(options, layout));
  RETURN_IF_ERROR(FindDecimalMark(options, layout));
  Array table{.is_table = true, .notes = layout.notes};
  ASSIGN_OR_RETURN(table.tensor, BodyReader(layout, options).Read());
  if (options.columns.empty()) table.possible_names = layout.possible_names;
  if (layout.names.empty()) return table;
  for (const size_t column : layout.columns) {
    table.names.push_back(layout.names[column]);
    if (!layout.units.empty()) table.units.push_back(layout.units[column]);
  }
  return table;
}

}  // namespace clserve::cli
