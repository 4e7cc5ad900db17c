// Picks the reader or the writer for a file. Nothing here touches the disk.
#pragma once

#include "client/cli/formats/table/table.h"

namespace clserve::cli {

struct ReadOptions {
  TableOptions table;
  // The most that the pixels of an image may take.
  size_t max_image_bytes = kGiB;
};

// The file's first bytes decide its format, else the extension of `name`, before any ".gz"; what is
// left is a table. Safe on any bytes. The result may share `file`.
absl::StatusOr<Array> ParseFile(const Bytes& file, const std::string& name,
                                const ReadOptions& options = {});

// Whether the name says that the file is a matrix such as .fbin, and its size agrees. Such a file
// starts with a count, which may by chance be the signature of another format.
bool IsMatrixAsNamed(const Bytes& file, absl::string_view name);

// Whether ParseFile would read the file as a table.
bool IsTable(const Bytes& file, const std::string& name);

// A tab for a name that ends in .tsv, a comma for .csv, and otherwise nothing. Either may end in
// .gz.
std::optional<char> DelimiterInName(absl::string_view name);

// The rows of a .npy matrix, a vecs file or a bin file. Nothing for other files, and for one with
// no values.
absl::StatusOr<std::optional<StoredRows>> FindStoredRows(const Bytes& file,
                                                         const std::string& name);

using Encoder = absl::StatusOr<Encoded> (*)(const Tensor& tensor);

// The writer for the extension of `name`.
absl::StatusOr<Encoder> FindEncoder(const std::string& name);

// Runs that writer. Only a table keeps the names of the `columns`.
absl::StatusOr<Encoded> EncodeFile(const Tensor& tensor, const std::vector<std::string>& columns,
                                   const std::string& name);

}  // namespace clserve::cli
