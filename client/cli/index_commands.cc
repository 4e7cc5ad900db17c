#include "client/cli/index_commands.h"

#include <functional>

#include "client/cli/formats/arguments.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// In the kind that the index has, so that 007 is a string if its ids are.
absl::StatusOr<Series> PickedIds(const Workspace& workspace, const PickedRowsArguments& arguments,
                                 const IndexInfo& index) {
  TypedColumns column = arguments.ids_column;
  if (!column.type) column.type = KindOfIds(index).value_or(SeriesType::kString);
  if (arguments.ids_file) return ReadIdList(*arguments.ids_file, column, workspace.table);
  SeriesBuilder ids(*column.type);
  for (const std::string& text : arguments.ids) {
    if (ids.type() == SeriesType::kString) {
      if (!IsUtf8(text)) return Invalid("--id ", Quoted(text), " is not UTF-8");
      ids.AddString(text);
    } else if (const auto id = ParseNumber<int64_t>(text); id.ok()) {
      ids.AddInt64(*id);
    } else {
      return Invalid("--id ", id.status().message(), ", as the ids of ", index.name, " are");
    }
  }
  return std::move(ids).Build();
}

}  // namespace

absl::Status RunCreateIndex(const Workspace& workspace, const CreateIndexArguments& arguments) {
  if (arguments.index.name.empty()) return Invalid("the name is empty; an index needs one");
  TableOptions table = workspace.table;
  table.stores_names = true;
  // An export that failed after its header must not wipe out an index.
  table.may_be_empty = !arguments.index.replace;
  ASSIGN_OR_RETURN(const FileRows rows, FileRows::Read(arguments.rows, table, nullptr));
  const Client& client = workspace.client;
  double seconds = 0;
  ASSIGN_OR_RETURN(const Index index, workspace.Timed("Indexing", seconds, [&](const auto& call) {
    return rows.Send(arguments.index, call, std::bind_front(&Client::CreateIndex, client),
                     std::bind_front(&Client::CreateIndexFromBatches, client));
  }));
  workspace.reporter->IndexCreated(index.info, {index.execution, seconds});
  return absl::OkStatus();
}

absl::Status RunShowIndex(const Workspace& workspace, const std::string& name,
                          Freshness freshness) {
  ASSIGN_OR_RETURN(const IndexInfo index,
                   workspace.client.GetIndexAt(name, freshness, workspace.call));
  workspace.reporter->IndexDetails(index);
  return absl::OkStatus();
}

absl::Status RunListIndexes(const Workspace& workspace, const std::string& prefix) {
  ASSIGN_OR_RETURN(const auto indexes,
                   workspace.client.ListIndexesWithPrefix(prefix, workspace.call));
  workspace.reporter->Indexes(indexes, prefix);
  return absl::OkStatus();
}

absl::Status RunDeleteIndex(const Workspace& workspace, const std::string& name,
                            std::optional<uint64_t> if_generation) {
  RETURN_IF_ERROR(workspace.client.DeleteIndexIf(name, if_generation, workspace.call));
  workspace.reporter->IndexDeleted(name);
  return absl::OkStatus();
}

absl::Status RunUpsert(const Workspace& workspace, const UpsertArguments& arguments) {
  const Client& client = workspace.client;
  const std::string& name = arguments.name;
  ASSIGN_OR_RETURN(const IndexInfo index, client.GetIndex(name, workspace.call));
  TableOptions table = workspace.table;
  table.may_be_empty = true;
  ASSIGN_OR_RETURN(const FileRows rows, FileRows::Read(arguments.rows, table, &index));
  ChangeReport report;
  ASSIGN_OR_RETURN(report.result, workspace.Timed("Writing", report.seconds, [&](const auto& call) {
    return rows.Send(UpsertOptions{.if_generation = arguments.if_generation}, call,
                     std::bind_front(&Client::Upsert, client, name),
                     std::bind_front(&Client::UpsertFromBatches, client, name));
  }));
  report.written_rows = rows.rows.points.spec.shape[0];
  workspace.reporter->RowsChanged(report);
  return absl::OkStatus();
}

absl::Status RunRemoveRows(const Workspace& workspace, const PickedRowsArguments& arguments) {
  const Client& client = workspace.client;
  std::optional<Series> ids;
  if (arguments.where.empty()) {
    ASSIGN_OR_RETURN(const IndexInfo index, client.GetIndex(arguments.name, workspace.call));
    ASSIGN_OR_RETURN(ids, PickedIds(workspace, arguments, index));
  }
  ChangeReport report;
  ASSIGN_OR_RETURN(
      report.result, workspace.Timed("Removing", report.seconds, [&](const auto& call) {
        return ids ? client.DeleteRows(arguments.name, *ids, arguments.if_generation, call)
                   : client.DeleteRowsWhere(arguments.name, arguments.where,
                                            arguments.if_generation, call);
      }));
  workspace.reporter->RowsChanged(report);
  return absl::OkStatus();
}

absl::Status RunGetRows(const Workspace& workspace, const PickedRowsArguments& arguments) {
  const Client& client = workspace.client;
  ASSIGN_OR_RETURN(const IndexInfo index,
                   client.GetIndexAt(arguments.name, arguments.freshness, workspace.call));
  ASSIGN_OR_RETURN(const Series ids, PickedIds(workspace, arguments, index));
  ASSIGN_OR_RETURN(const FoundRows rows,
                   client.GetRows(arguments.name, ids, arguments.freshness, workspace.call));
  workspace.reporter->Rows(rows);
  return absl::OkStatus();
}

}  // namespace clserve::cli
