// The commands under `clserve index`.
#pragma once

#include "client/cli/row_files.h"
#include "client/cli/workspace.h"

namespace clserve::cli {

struct CreateIndexArguments {
  RowArguments rows;
  CreateIndexOptions index;
};

struct UpsertArguments {
  std::string name;
  RowArguments rows;
  std::optional<uint64_t> if_generation;
};

// Of `index remove` and `index get`.
struct PickedRowsArguments {
  std::string name;
  // One of these three picks the rows.
  std::vector<std::string> ids;
  std::optional<std::string> ids_file;
  std::string where;
  TypedColumns ids_column;
  std::optional<uint64_t> if_generation;
  Freshness freshness;
};

struct ExportArguments {
  std::string name;
  std::string output;
  ScanOptions scan;
};

absl::Status RunCreateIndex(const Workspace& workspace, const CreateIndexArguments& arguments);
absl::Status RunShowIndex(const Workspace& workspace, const std::string& name, Freshness freshness);
absl::Status RunListIndexes(const Workspace& workspace, const std::string& prefix);
absl::Status RunDeleteIndex(const Workspace& workspace, const std::string& name,
                            std::optional<uint64_t> if_generation);
absl::Status RunUpsert(const Workspace& workspace, const UpsertArguments& arguments);
absl::Status RunRemoveRows(const Workspace& workspace, const PickedRowsArguments& arguments);
absl::Status RunGetRows(const Workspace& workspace, const PickedRowsArguments& arguments);
absl::Status RunExport(const Workspace& workspace, const ExportArguments& arguments);

}  // namespace clserve::cli
