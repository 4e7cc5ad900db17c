// The files that a command reads. Every message starts with the file's path.
#pragma once

#include "client/cli/formats/container/stored_part.h"
#include "client/cli/formats/formats.h"
#include "client/cli/formats/table/labels.h"
#include "client/cpp/client.h"

namespace clserve::cli {

struct InputFile {
  // "-" is standard input. A gzip file is unpacked. "FILE:NAME" picks a part of a FITS or an HDF5
  // file, unless a file has that very name; otherwise `table` does.
  static absl::StatusOr<InputFile> Open(const std::string& path, const TableOptions& table = {});

  // `result`, with the path before its message if it is a failure.
  template <typename Result>
  Result WithPath(Result result) const {
    if (result.ok()) return result;
    if constexpr (std::is_same_v<Result, absl::Status>) {
      return ErrorWithPath(result);
    } else {
      return ErrorWithPath(result.status());
    }
  }
  absl::Status ErrorWithPath(const absl::Status& failure) const;

  bool is_table() const { return part ? part->is_table() : IsTable(content, path); }
  // The names and the width of a table, and nothing that points into its text.
  absl::StatusOr<TableLayout> FindLayout(TableOptions table) const;
  absl::StatusOr<Array> Parse(const TableOptions& table) const;
  // Prints on standard error the notes of what was read.
  void PrintNotes(const std::vector<std::string>& notes) const;
  // Parse, under a progress line, and then PrintNotes.
  absl::StatusOr<Array> Read(const TableOptions& table) const;
  // The ids and attributes in a table.
  absl::StatusOr<TableLabels> ParseLabels(const LabelOptions& wanted, TableOptions table) const;

  // The rows of a matrix that is too large to send in one piece, or else nothing.
  absl::StatusOr<std::optional<StoredRows>> LargeRows() const;
  // Gives `rows` with the ids and attributes of `labels` batch by batch, and lets go of what it has
  // given. The arguments and this file must outlive the result.
  BatchSource InBatches(const StoredRows& rows, const RowBatch& labels) const;

  std::string path;
  Bytes content;
  // Only for FITS and HDF5.
  std::optional<StoredPart> part = {};
};

// Opens the files in turn, as two may be one pipe. Refuses --columns, --dtype, --hdu and --dataset
// if they apply to none of the files, since they would then do nothing.
absl::StatusOr<std::vector<InputFile>> OpenInputs(const std::vector<std::string>& paths,
                                                  const TableOptions& table);

// Opens and reads the only input of a command.
absl::StatusOr<Array> ReadInput(const std::string& path, const TableOptions& table);

}  // namespace clserve::cli
