// One function for each command on searches, indexes and the server, and a struct for those with
// many flags.
#pragma once

#include "client/cli/workspace.h"

namespace clserve::cli {

struct KnnArguments {
  // One of these two.
  std::string points;
  std::string index;
  IndexOptions index_options;
  std::string queries;
  std::vector<std::string> query_columns;
  std::optional<bool> query_header;
  KnnOptions options;
  std::string output;
  std::string distances_output;
};

struct CreateIndexArguments {
  std::string points;
  std::string ids;
  std::string ids_column;
  CreateIndexOptions index;
};

absl::Status RunKnn(const Workspace& workspace, const KnnArguments& arguments);
absl::Status RunCreateIndex(const Workspace& workspace, const CreateIndexArguments& arguments);
absl::Status RunShowIndex(const Workspace& workspace, const std::string& name);
absl::Status RunListIndexes(const Workspace& workspace, const std::string& prefix);
absl::Status RunDeleteIndex(const Workspace& workspace, const std::string& name,
                            std::optional<uint64_t> if_generation);
absl::Status RunDevices(const Workspace& workspace);
absl::Status RunHealth(const Workspace& workspace, const std::string& server,
                       const std::string& service);

}  // namespace clserve::cli
