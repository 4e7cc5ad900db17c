// The files that a command reads. Every message starts with the file's path.
#pragma once

#include "client/cli/formats/formats.h"
#include "client/cli/formats/table/labels.h"
#include "client/cpp/client.h"

namespace clserve::cli {

struct InputFile {
  // "-" is standard input. A gzip file is unpacked.
  static absl::StatusOr<InputFile> Open(const std::string& path);

  bool is_table() const { return IsTable(content, path); }
  absl::StatusOr<Array> Parse(const TableOptions& table) const;
  // Prints on standard error what Parse left out of `array`.
  void PrintNotes(const Array& array) const;
  // Parse, under a progress line, and then PrintNotes.
  absl::StatusOr<Array> Read(const TableOptions& table) const;
  // The ids and attributes in a table.
  absl::StatusOr<TableLabels> ParseLabels(const LabelOptions& wanted, TableOptions table) const;

  // The rows of a .npy or vecs file that is too large to send in one piece, or else nothing.
  absl::StatusOr<std::optional<StoredRows>> LargeRows() const;
  // Gives `rows` with the ids and attributes of `labels` batch by batch, and lets go of what it has
  // given. The arguments and this file must outlive the result.
  BatchSource InBatches(const StoredRows& rows, const RowBatch& labels) const;

  std::string path;
  Bytes content;
};

// Opens the files in turn, as two may be one pipe. Refuses --columns and --dtype if none of the
// files is a table, since they would then do nothing.
absl::StatusOr<std::vector<InputFile>> OpenInputs(const std::vector<std::string>& paths,
                                                  const TableOptions& table);

// Opens and reads the only input of a command.
absl::StatusOr<Array> ReadInput(const std::string& path, const TableOptions& table);

}  // namespace clserve::cli
