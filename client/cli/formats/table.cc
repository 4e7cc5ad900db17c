#include "client/cli/formats/table.h"

#include <iconv.h>

#include <cstring>
#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/parallel.h"
#include "client/cli/formats/records.h"
#include "client/cli/formats/table_layout.h"
#include "client/cli/formats/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Excel's "Unicode Text", and PowerShell's redirection.
absl::StatusOr<std::string> FromUtf16(absl::string_view file) {
  std::string text(file.size() / 2 * 3, '\0');
  char* in = const_cast<char*>(file.data());
  char* out = text.data();
  size_t in_left = file.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return absl::ErrnoToStatus(errno, "UTF-16");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return Invalid("its UTF-16 breaks off at byte ", file.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

// Pieces of whole lines, one for each thread.
std::vector<absl::string_view> CutForThreads(absl::string_view body) {
  std::vector<absl::string_view> pieces;
  for (size_t left = ThreadsFor(body.size()); left > 0; --left) {
    pieces.push_back(body.substr(0, body.find('\n', body.size() / left)));
    body.remove_prefix(pieces.back().size());
  }
  return pieces;
}

// Reads the numbers of a table whose layout is known.
class BodyReader {
 public:
  BodyReader(absl::string_view text, const TableLayout& layout, const TableOptions& options)
      : text_(text), layout_(layout), options_(options) {}

  absl::StatusOr<Array> Read() && {
    if (options_.decimal_mark) {
      decimal_mark_ = *options_.decimal_mark;
    } else {
      RETURN_IF_ERROR(FindDecimalMark());
    }
    absl::StatusOr<Tensor> tensor = ReadAs(options_.dtype.value_or(DataType::kFloat64));
    for (const DataType wider : {DataType::kInt64, DataType::kUint64}) {
      if (!absl::IsOutOfRange(tensor.status())) break;
      if (auto exact = ReadAs(wider); exact.ok()) tensor = std::move(exact);
    }
    ASSIGN_OR_RETURN(array_.tensor, std::move(tensor));
    NoteRowOfBlanks();
    if (!layout_.names.empty()) {
      for (const size_t column : layout_.columns) array_.labels.push_back(layout_.names[column]);
    }
    return std::move(array_);
  }

 private:
  std::string Describe(const Record& record, size_t column) const {
    return absl::StrCat(LineOf(record.text, text_), ", column ", column + 1,
                        layout_.names.empty() ? "" : " " + Quoted(layout_.names[column]), ": ",
                        Quoted(record.cells[column]));
  }

  // The first number that can be read in one way only, such as 0,5 or 1,234.5, speaks for all.
  absl::Status FindDecimalMark() {
    const char delimiter = layout_.delimiter;
    const bool has_commas = absl::StrContains(layout_.body, delimiter == ',' ? '"' : ',');
    // Spreadsheets that write 1.234 for a thousand do not delimit with commas or spaces.
    const bool points_in_doubt = delimiter == ';' || (delimiter == '\t' && layout_.width > 1);
    if (!has_commas && !(points_in_doubt && absl::StrContains(layout_.body, '.'))) return {};

    std::string doubtful_comma;
    std::string doubtful_point;
    RecordReader reader(layout_.body, delimiter);
    while (const Record* record = reader.Next()) {
      for (const size_t column : layout_.columns) {
        if (record->is_comment || column >= record->cells.size()) continue;
        const absl::string_view cell = record->cells[column];
        const bool has_comma = absl::StrContains(cell, ',');
        if (!has_comma && !absl::StrContains(cell, '.')) continue;
        const bool with_point = IsNumber(cell, '.');
        if (with_point != IsNumber(cell, ',')) {
          decimal_mark_ = with_point ? '.' : ',';
          decided_by_ = record->text;
          return {};
        }
        std::string& doubtful = has_comma ? doubtful_comma : doubtful_point;
        if (with_point && doubtful.empty()) doubtful = Describe(*record, column);
      }
    }
    if (!doubtful_comma.empty() || (!doubtful_point.empty() && delimiter == ';')) {
      return Invalid(doubtful_comma.empty() ? doubtful_point : doubtful_comma,
                     " is ambiguous: its mark may separate decimals or thousands; pass "
                     "--decimal , or --decimal . to name the decimal mark");
    }
    if (!doubtful_point.empty() && points_in_doubt) {
      array_.notes.push_back(absl::StrCat(
          doubtful_point, " is read with a decimal point; pass --decimal , if it marks thousands"));
    }
    return {};
  }

  // A spreadsheet writes an empty row so, but pandas a row of missing values, and leaving that out
  // changes the numbers of the rows below.
  void NoteRowOfBlanks() {
    const auto row = absl::c_find_if(rows_of_blanks_, [](auto line) { return !line.empty(); });
    if (row == rows_of_blanks_.end()) return;
    const absl::string_view below = text_.substr(row->data() - text_.data());
    if (absl::c_none_of(below, absl::ascii_isalnum)) return;
    array_.notes.push_back(absl::StrCat("left out ", LineOf(*row, text_),
                                        ", whose cells are all blank, and any like it"));
  }

  absl::StatusOr<Tensor> ReadAs(DataType type) {
    absl::StatusOr<Tensor> tensor = ReadPieces(CutForThreads(layout_.body), type);
    // A cut inside a quoted cell leaves a quote open, so it cannot pass unnoticed.
    if (tensor.ok() || !absl::StrContains(layout_.body, '"')) return tensor;
    return ReadPieces({layout_.body}, type);
  }

  absl::StatusOr<Tensor> ReadPieces(const std::vector<absl::string_view>& pieces, DataType type) {
    // Each piece fills a stretch that is long enough for it; then the stretches close up.
    std::vector<size_t> starts = {0};
    for (const absl::string_view piece : pieces) {
      starts.push_back(starts.back() +
                       std::min(CountLineEnds(piece), piece.size() / layout_.width) + 1);
    }
    const size_t row_bytes = layout_.columns.size() * SizeOf(type);
    const Bytes data = Bytes::Allocate(starts.back() * row_bytes);
    std::vector<absl::StatusOr<size_t>> counts(pieces.size());
    rows_of_blanks_.resize(pieces.size());
    InParallel(pieces.size(), [&](size_t i) {
      RecordReader reader(pieces[i], layout_.delimiter);
      counts[i] = VisitDataType(type, [&]<typename T>(T /*zero*/) {
        return ReadRows(reader, reinterpret_cast<T*>(data.data() + starts[i] * row_bytes));
      });
      rows_of_blanks_[i] = reader.row_of_blanks();
    });
    size_t rows = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      ASSIGN_OR_RETURN(const size_t count, counts[i]);
      std::memmove(data.data() + rows * row_bytes, data.data() + starts[i] * row_bytes,
                   count * row_bytes);
      rows += count;
    }
    const Shape shape = {static_cast<int64_t>(rows), static_cast<int64_t>(layout_.columns.size())};
    return Tensor{{type, shape}, data.Sub(0, rows * row_bytes)};
  }

  // Returns the number of rows. OUT_OF_RANGE says that the default type would round an integer.
  template <typename T>
  absl::StatusOr<size_t> ReadRows(RecordReader& reader, T* out) const {
    size_t rows = 0;
    std::string plain;
    while (const Record* record = reader.Next()) {
      if (record->is_comment) continue;
      if (record->is_broken || record->cells.size() < layout_.width ||
          record->FilledWidth() > layout_.width) {
        return RowError(*record);
      }
      for (const size_t column : layout_.columns) {
        absl::string_view number = record->cells[column];
        T& value = *out++;
        if (decimal_mark_ != '.' || ParsePlain(number, value) != NumberFault::kNone) {
          number = Respell(number, plain);
          const NumberFault fault = ParsePlain(number, value);
          if (fault != NumberFault::kNone)
            return CellError(*record, column, fault, DataTypeOf<T>());
        }
        if constexpr (std::is_same_v<T, double>) {
          if (!options_.dtype && IsRoundedInteger(number, value)) return Rounded(*record, column);
        }
      }
      ++rows;
    }
    return rows;
  }

  // The plain form of a cell, which may lie in `buffer`; empty if it has none.
  absl::string_view Respell(absl::string_view cell, std::string& buffer) const {
    if (!options_.missing.empty() && IsMissing(cell)) return options_.missing;
    return MakePlain(cell, decimal_mark_, buffer) ? absl::string_view(buffer) : "";
  }

  absl::Status RowError(const Record& record) const {
    const std::string line = LineOf(record.text, text_);
    if (record.is_broken) {
      return Invalid(line, " has a quote that is misplaced or never closed: ", Quoted(record.text));
    }
    const bool cut_off = record.text.end() == text_.end() && record.cells.size() < layout_.width;
    return Invalid(line, " has ", Counted(record.cells.size(), "column"), ", but ",
                   LineOf(layout_.width_line, text_), " has ", layout_.width, ": ",
                   Quoted(record.text), cut_off ? "; the file may be truncated" : "");
  }

  absl::Status CellError(const Record& record, size_t column, NumberFault fault,
                         DataType type) const {
    const std::string place = Describe(record, column);
    const absl::string_view cell = record.cells[column];
    if (fault != NumberFault::kNotANumber) {
      return Invalid(
          place, fault == NumberFault::kNotWhole ? " is not a whole number for " : " does not fit ",
          NameOf(type));
    }
    if (IsMissing(cell)) {
      return Invalid(place,
                     " is a missing value; fill it in, pass --missing NUMBER (such as nan), "
                     "or leave the column out with --columns");
    }
    if (IsNumber(cell, decimal_mark_ == '.' ? ',' : '.')) {
      return Invalid(place, " does not have the decimal mark '", std::string(1, decimal_mark_),
                     "' of ", decided_by_.empty() ? "this table" : LineOf(decided_by_, text_));
    }
    return Invalid(place,
                   " is not a number; correct it, or pick columns of numbers with --columns");
  }

  absl::Status Rounded(const Record& record, size_t column) const {
    return absl::OutOfRangeError(
        absl::StrCat(Describe(record, column),
                     " does not fit float64 exactly, nor the table a 64-bit integer type; leave "
                     "the column out with --columns, or pass --dtype float64 to round it"));
  }

  absl::string_view text_;
  const TableLayout& layout_;
  const TableOptions& options_;
  char decimal_mark_ = '.';
  absl::string_view decided_by_;
  // The first of each piece.
  std::vector<absl::string_view> rows_of_blanks_;
  Array array_{.is_table = true, .notes = layout_.notes};
};

}  // namespace

absl::StatusOr<Array> ParseTable(absl::string_view file, const TableOptions& options) {
  std::string converted;
  if (absl::StartsWith(file, "\xff\xfe") || absl::StartsWith(file, "\xfe\xff")) {
    ASSIGN_OR_RETURN(converted, FromUtf16(file));
    file = converted;
  }
  absl::ConsumePrefix(&file, "\ufeff");
  if (absl::StrContains(file.substr(0, kKiB), '\0')) {
    return Invalid("it is not text, nor a .npy, PNG, JPEG, TIFF, .fvecs, .bvecs or .ivecs file");
  }
  ASSIGN_OR_RETURN(const TableLayout layout, FindTableLayout(file, options));
  return BodyReader(file, layout, options).Read();
}

absl::StatusOr<Encoded> EncodeTable(const Tensor& tensor, char delimiter) {
  const TensorSpec& spec = tensor.spec;
  if (spec.rank() > 2) {
    return Invalid("a table has two axes, but this is ", spec.ToString(), "; write .npy");
  }
  const size_t columns = spec.rank() == 2 ? spec.shape[1] : 1;
  const size_t elements = spec.elements();
  Encoded pieces(ThreadsFor(elements * sizeof(double)));
  InParallel(pieces.size(), [&](size_t piece) {
    std::string text;
    VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
      const size_t end = elements * (piece + 1) / pieces.size();
      for (size_t i = elements * piece / pieces.size(); i < end; ++i) {
        AppendNumber(text, tensor.As<T>()[i]);
        text += (i + 1) % columns == 0 ? '\n' : delimiter;
      }
    });
    pieces[piece] = Bytes::Own(std::move(text));
  });
  return pieces;
}

void AlignColumns(const std::vector<std::string>& names, Array& table) {
  if (!table.is_table || names.size() != table.labels.size()) return;
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < names.size(); ++i) positions[absl::AsciiStrToLower(table.labels[i])] = i;
  std::vector<size_t> order;
  bool moved = false;
  for (size_t i = 0; i < names.size(); ++i) {
    if (absl::EqualsIgnoreCase(names[i], table.labels[i])) {
      order.push_back(i);
    } else if (const auto found = positions.extract(absl::AsciiStrToLower(names[i]))) {
      order.push_back(found.mapped());
      moved = true;
    }
  }
  if (!moved) return;
  if (std::set(order.begin(), order.end()).size() < names.size()) {
    return table.notes.push_back(absl::StrCat(
        "its columns ", Quoted(absl::StrJoin(table.labels, ", ")), " are matched with ",
        Quoted(absl::StrJoin(names, ", ")), " by position, as their names differ"));
  }

  const size_t width = SizeOf(table.tensor.spec.dtype);
  const Tensor aligned = Tensor::Allocate(table.tensor.spec);
  for (size_t row = 0; row < aligned.data.size(); row += order.size() * width) {
    for (size_t i = 0; i < order.size(); ++i) {
      std::memcpy(aligned.data.data() + row + i * width,
                  table.tensor.data.data() + row + order[i] * width, width);
    }
  }
  table.tensor = aligned;
  table.labels = names;
  table.notes.push_back("took its columns in the order " + Quoted(absl::StrJoin(names, ", ")));
}

}  // namespace clserve::cli
