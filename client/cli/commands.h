// One function for each command on searches and the server, and a struct for those with many flags.
#pragma once

#include "client/cli/selection.h"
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
  SelectionArguments selection;
  std::string output;
  std::string distances_output;
};

absl::Status RunKnn(const Workspace& workspace, const KnnArguments& arguments);
absl::Status RunDevices(const Workspace& workspace);
absl::Status RunHealth(const Workspace& workspace, const std::string& server,
                       const std::string& service);

}  // namespace clserve::cli
