// The commands under `clserve index` with their flags, some of which searches have too.
#pragma once

#include "client/cli/command_builder.h"
#include "client/cli/selection.h"

namespace clserve::cli {

void AddIndexCommands(CommandBuilder& builder);

std::vector<CLI::Option*> AddIndexFlags(CLI::App& app, IndexOptions& options);

// Those that say which rows a search looks at and what it returns of them. `index` is the flag that
// names an index, which most of them need.
void AddSelectionFlags(CLI::App& app, SelectionArguments& arguments, CLI::Option* index);

}  // namespace clserve::cli
