#pragma once

#include "client/cli/command_builder.h"

namespace clserve::cli {

// Declares the commands of search_commands.h and cross_match_command.h, with their flags.
void AddSearchCommands(CommandBuilder& builder);

}  // namespace clserve::cli
