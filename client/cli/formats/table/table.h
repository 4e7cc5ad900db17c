// CSV, TSV and their relatives. docs/reference/file-formats.md gives the rules.
#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// The least text that is worth a thread.
inline constexpr size_t kMinTextBytesPerThread = 256 * kKiB;

// What is left unset is taken from the file. A file with two likely readings is refused, with the
// flag that settles it.
struct TableOptions {
  // Names, numbers from 1, and ranges such as "2-5" or "2-". Empty is all but the row labels.
  std::vector<std::string> columns;
  // Those that hold ids and attributes, in the same form. They are read only if `columns` says so.
  std::vector<std::string> label_columns;
  // If the header has all of these names, those columns are read, in this order and spelling,
  // unless `columns` picks others.
  std::vector<std::string> expected_columns;
  std::optional<DataType> dtype;
  std::optional<char> delimiter;
  std::optional<char> decimal_mark;
  // Lines to drop from the top, before anything else.
  size_t skip = 0;
  // Whether the first line that remains names the columns.
  std::optional<bool> header;
  // Whether the first comment with a word for each column names them, if no line does.
  std::optional<bool> comment_header;
  // Lines of words between the header and the numbers are units, and not faulty rows.
  bool has_units = false;
  // Whether a line that starts with '#' is a comment.
  std::optional<bool> comments;
  // The number that a blank or "n/a" cell stands for. Empty refuses such cells.
  std::string missing;
  // Leaves out rows such as ",,". Otherwise their cells are missing values.
  bool skip_blank_rows = false;
  // The file's name says that commas are not its delimiter.
  bool named_tsv = false;
  // The caller stores the names, so it must know whether a comment gives them.
  bool stores_names = false;
  // The caller would notice a row too many, so a first row of numbers is taken as data.
  bool row_count_is_checked = false;
  // A header alone is a table of no rows, and not an error.
  bool may_be_empty = false;
  // Ends the message about text where a number should be.
  std::string advice_on_text = "correct it, or pick columns of numbers with --columns";
  // The part of a FITS or an HDF5 file, table or not. Empty takes the only one.
  std::string hdu;
  std::string dataset;
};

// The table as [rows, columns]: float64, or a 64-bit integer type where float64 would round.
absl::StatusOr<Array> ParseTable(absl::string_view file, const TableOptions& options = {});

// Whether a name needs no quotes, in a table or in a shell, and cannot be taken for a number.
bool IsPlainName(absl::string_view name);
std::string HeaderLine(const std::vector<std::string>& names, char delimiter);

// One line for each row of a tensor of at most two axes, below a header if `names` are words.
absl::StatusOr<Encoded> EncodeTable(const Tensor& tensor, char delimiter,
                                    const std::vector<std::string>& names = {});

}  // namespace clserve::cli
