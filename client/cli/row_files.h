// Rows and lists of ids in the files that the commands on indexes read.
#pragma once

#include "client/cli/formats/table/labels.h"
#include "client/cli/inputs.h"

namespace clserve::cli {

// Where the rows of `index create` and `index upsert` are.
struct RowArguments {
  std::string points;
  // The file of --labels: a table with the ids and attributes, if they are not beside the points.
  std::string labels;
  // The file of --ids. It is like `labels`, but has ids even if `ids_column` is not given.
  std::string ids;
  std::optional<TypedColumns> ids_column;
  std::vector<TypedColumns> attributes;
};

struct FileRows {
  // `index` is the one that the rows are for, if it exists: its names and types then apply.
  static absl::StatusOr<FileRows> Read(const RowArguments& arguments, TableOptions table,
                                       const IndexInfo* index);

  // Calls `whole(points, options, call)`, or for a large file `batches(source, options, call)`.
  // `options` are those of Client::CreateIndex or of Client::Upsert, and get the rest of the rows.
  template <typename Options, typename Whole, typename Batches>
  auto Send(Options options, CallOptions call, Whole whole, Batches batches) const {
    options.columns = columns;
    if (!large) {
      if (rows.ids) options.ids = *rows.ids;
      options.string_ids = rows.string_ids;
      options.attributes = rows.attributes;
      return whole(rows.points, options, call);
    }
    // The library cannot know how much the batches hold in all.
    call.on_progress = [total = TotalBytes(), show = call.on_progress](
                           size_t done, size_t /*total*/) { show(done, total); };
    return batches(file.InBatches(*large, rows), options, call);
  }

  size_t TotalBytes() const;

  InputFile file;
  // Set if the points stay in the file until they are sent. `rows.points` then has only its spec.
  std::optional<StoredRows> large;
  RowBatch rows;
  std::vector<std::string> columns;
};

// The type of an index's ids. Unset for an index with no rows, unless it has had string ids.
std::optional<SeriesType> KindOfIds(const IndexInfo& index);

// The ids in a .npy or vecs file, or in a table's `column`, which may be left empty for its only
// one.
absl::StatusOr<Series> ReadIdList(const std::string& path, const TypedColumns& column,
                                  const TableOptions& table);

}  // namespace clserve::cli
