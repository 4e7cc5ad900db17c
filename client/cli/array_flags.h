#pragma once

#include "client/cli/command_builder.h"

namespace clserve::cli {

// Declares the commands of array_commands.h, with their flags.
void AddArrayCommands(CommandBuilder& builder);

}  // namespace clserve::cli
