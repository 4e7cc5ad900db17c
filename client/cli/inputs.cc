#include "client/cli/inputs.h"

#include "absl/strings/str_format.h"
#include "client/cli/formats/foreign.h"
#include "client/cli/formats/gzip.h"
#include "client/cli/progress.h"
#include "client/program/disk.h"
#include "client/program/text.h"
#include "common/host_limits.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Up to this size, one piece is quicker than batches, and small enough to hold.
constexpr size_t kLargestInOnePiece = 256 * kMiB;
// Small enough for plain malloc. Larger blocks are aligned to huge pages, and glibc does not reuse
// those once they are freed.
constexpr size_t kBatchBytes = 2 * kMiB;

template <typename T>
absl::StatusOr<T> ForInput(const std::string& path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Invalid(path == "-" ? "standard input" : path, ": ", result.status().message());
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  const Progress progress("Reading " + path);
  ASSIGN_OR_RETURN(Bytes content, ReadFile(path));
  if (IsGzip(content.view())) {
    // The array that is parsed from it needs room too.
    ASSIGN_OR_RETURN(content, ForInput(path, Gunzip(content.view(), HostMemoryLimit() / 4)));
  }
  return InputFile{path, std::move(content)};
}

absl::StatusOr<Array> InputFile::Parse(const TableOptions& table) const {
  return ForInput(path, ParseFile(content, path, {table, HostMemoryLimit()}));
}

void InputFile::PrintNotes(const Array& array) const {
  for (const std::string& note : array.notes) {
    absl::FPrintF(stderr, "clserve: note: %s: %s\n", Printable(path), note);
  }
}

absl::StatusOr<Array> InputFile::Read(const TableOptions& table) const {
  absl::StatusOr<Array> array = [&] {
    const Progress progress("Reading " + path);
    return Parse(table);
  }();
  if (array.ok()) PrintNotes(*array);
  return array;
}

absl::StatusOr<TableLabels> InputFile::ParseLabels(const LabelOptions& wanted,
                                                   TableOptions table) const {
  const Progress progress("Reading " + path);
  table.named_tsv = DelimiterInName(path) == '\t';
  const absl::Status foreign =
      table.skip == 0 ? RefuseForeignFormat(content.view()) : absl::OkStatus();
  return ForInput(path, foreign.ok() ? cli::ParseLabels(content.view(), wanted, table) : foreign);
}

absl::StatusOr<std::optional<StoredRows>> InputFile::LargeRows() const {
  if (content.size() <= kLargestInOnePiece) return std::nullopt;
  return ForInput(path, FindStoredRows(content, path));
}

BatchSource InputFile::InBatches(const StoredRows& rows, const RowBatch& labels) const {
  return [&, first = int64_t{0},
          released = size_t{0}]() mutable -> absl::StatusOr<std::optional<RowBatch>> {
    const int64_t total = rows.spec.shape[0];
    const size_t stored_row_bytes = content.size() / total;
    DropFromMemory(content.Sub(released, first * stored_row_bytes - released));
    released = first * stored_row_bytes;
    const int64_t count = std::min<int64_t>(kBatchBytes / stored_row_bytes + 1, total - first);
    if (count == 0) return std::nullopt;
    ASSIGN_OR_RETURN(Tensor points, ForInput(path, rows.read(first, count)));
    return labels.WithLabelsOf(std::move(points), std::exchange(first, first + count));
  };
}

absl::StatusOr<std::vector<InputFile>> OpenInputs(const std::vector<std::string>& paths,
                                                  const TableOptions& table) {
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(files.emplace_back(), InputFile::Open(path));
  }
  if ((table.dtype || !table.columns.empty()) &&
      std::ranges::none_of(files, &InputFile::is_table)) {
    return Invalid(table.dtype ? "--dtype" : "--columns", " is for tables, and no input is one");
  }
  return files;
}

absl::StatusOr<Array> ReadInput(const std::string& path, const TableOptions& table) {
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs({path}, table));
  return files[0].Read(table);
}

}  // namespace clserve::cli
