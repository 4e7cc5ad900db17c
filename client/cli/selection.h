// The flags of every search that say which rows it looks at, and which attributes it returns.
#pragma once

#include "client/cli/formats/table/labels.h"
#include "client/cpp/client.h"

namespace clserve::cli {

struct SelectionArguments {
  // All but the lists of ids, which ReadSelection reads from the two files below.
  Selection selection;
  std::optional<std::string> allow_ids;
  std::optional<std::string> deny_ids;
  TypedColumns ids_column;
};

// `index` is what is searched, or null for points.
absl::StatusOr<Selection> ReadSelection(const SelectionArguments& arguments,
                                        const IndexInfo* index);

}  // namespace clserve::cli
