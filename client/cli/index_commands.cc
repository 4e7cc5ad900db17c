#include "client/cli/column_names.h"
#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// int64 [n], from one column or one axis of any integer type. Nothing if no ids were asked for.
absl::StatusOr<std::optional<Tensor>> ReadIds(const CreateIndexArguments& arguments,
                                              const InputFile& points, TableOptions table) {
  if (arguments.ids.empty() && arguments.ids_column.empty()) return std::nullopt;
  table.dtype = DataType::kInt64;
  table.missing.clear();
  table.row_count_is_checked = true;
  table.columns.assign(arguments.ids_column.empty() ? 0 : 1, arguments.ids_column);
  ASSIGN_OR_RETURN(const InputFile file,
                   arguments.ids.empty() ? points : InputFile::Open(arguments.ids));
  // The notes on the points' own file have been printed.
  ASSIGN_OR_RETURN(const Array array, arguments.ids.empty() ? file.Parse(table) : file.Read(table));
  const TensorSpec& spec = array.tensor.spec;
  if (IsFloat(spec.dtype) || spec.rank() == 0 || spec.elements() != spec.shape[0] ||
      (!array.is_table && !arguments.ids_column.empty())) {
    return Invalid(file.path, " is ", spec.ToString(),
                   "; ids are one column of integers, which --ids-column picks from a table");
  }
  const Tensor ids = Tensor::Allocate({DataType::kInt64, {spec.elements()}});
  for (int64_t i = 0; i < spec.shape[0]; ++i) {
    ids.As<int64_t>()[i] = SizeOf(spec.dtype) == sizeof(int64_t)
                               ? array.tensor.As<int64_t>()[i]
                               : static_cast<int64_t>(array.tensor.At(i));
    if (!IsSigned(spec.dtype) && ids.As<int64_t>()[i] < 0) {
      return Invalid(file.path, ": the id in row ", i, " does not fit int64");
    }
  }
  return ids;
}

}  // namespace

absl::Status RunCreateIndex(const Workspace& workspace, const CreateIndexArguments& arguments) {
  if (arguments.index.name.empty()) return Invalid("the name is empty; an index needs one");
  if (arguments.ids.empty() && !arguments.ids_column.empty() && workspace.table.columns.empty()) {
    return Invalid("--ids-column needs --columns, or the ids would be a coordinate too");
  }
  TableOptions table = workspace.table;
  table.stores_names = true;
  // An export that failed after its header must not wipe out an index.
  table.may_be_empty = !arguments.index.replace;
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs({arguments.points}, table));
  const InputFile& file = files[0];
  ASSIGN_OR_RETURN(const std::optional<StoredRows> large, file.LargeRows());
  ASSIGN_OR_RETURN(const Array points, large ? Array{{large->spec}} : file.Read(table));
  ASSIGN_OR_RETURN(const std::optional<Tensor> ids, ReadIds(arguments, file, table));
  const TensorSpec& spec = points.tensor.spec;
  if (ids && spec.rank() > 0 && ids->spec.shape[0] != spec.shape[0]) {
    return Invalid("there are ", Counted(ids->spec.shape[0], "id"), " for ",
                   Counted(spec.shape[0], "point"), "; each point needs one");
  }

  CreateIndexOptions options = arguments.index;
  options.columns = ColumnNames(points);
  if (ids && !large) options.ids = *ids;
  double seconds = 0;
  ASSIGN_OR_RETURN(const Index index, workspace.Timed("Indexing", seconds, [&](CallOptions call) {
    if (!large) return workspace.client.CreateIndex(points.tensor, options, call);
    // The library cannot know how much the batches hold in all.
    call.on_progress = [&, show = call.on_progress](size_t done, size_t /*total*/) {
      show(done, spec.bytes() + (ids ? ids->data.size() : 0));
    };
    return workspace.client.CreateIndexFromBatches(file.InBatches(*large, ids), options, call);
  }));
  workspace.reporter->IndexCreated(index.info, {index.execution, seconds});
  return absl::OkStatus();
}

absl::Status RunShowIndex(const Workspace& workspace, const std::string& name) {
  ASSIGN_OR_RETURN(const IndexInfo index, workspace.client.GetIndex(name, workspace.call));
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

}  // namespace clserve::cli
