// The commands that search: knn, radius and pair-counts.
#pragma once

#include "client/cli/search_inputs.h"

namespace clserve::cli {

// The files that a search for neighbours writes. Empty is none.
struct SearchOutputs {
  std::string output;
  std::string distances;
  std::string offsets;
  std::string query_ids;
};

struct KnnArguments {
  SearchArguments search;
  KnnOptions options;
  SearchOutputs files;
};

struct RadiusArguments {
  SearchArguments search;
  // One of these two.
  std::optional<double> radius;
  std::string radii;
  bool counts = false;
  SearchOutputs files;
};

struct PairCountsArguments {
  SearchArguments search;
  std::vector<double> edges;
  // At most one of these two. Without queries it serves both sides.
  std::string weights;
  std::string weight_attribute;
  std::string query_weights;
  std::string output;
};

absl::Status RunKnn(const Workspace& workspace, const KnnArguments& arguments);
absl::Status RunRadius(const Workspace& workspace, const RadiusArguments& arguments);
absl::Status RunPairCounts(const Workspace& workspace, const PairCountsArguments& arguments);

}  // namespace clserve::cli
