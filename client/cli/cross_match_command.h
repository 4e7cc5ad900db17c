// Pairs the rows of two catalogues by their distance on the sky or on the Earth.
#pragma once

#include "client/cli/catalogue.h"
#include "client/cli/formats/separation.h"
#include "client/cli/workspace.h"

namespace clserve::cli {

struct CrossMatchArguments {
  CatalogueArguments left{"left"};
  // Without a path, each row of the left is matched to its other rows.
  CatalogueArguments right{"right"};
  CatalogueRules rules;
  Separation radius;
  // Every match within the radius, and not only the nearest.
  bool all = false;
  bool keep_unmatched = false;
  std::string output;
};

absl::Status RunCrossMatch(const Workspace& workspace, const CrossMatchArguments& arguments);

}  // namespace clserve::cli
