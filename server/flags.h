#pragma once

#include <optional>

#include "server/options.h"

namespace clserve {

// Fills `options` from clserved's command line, config file and environment, and sets the log's
// level. Returns an exit status if it has printed help or an error, and the program should end.
std::optional<int> ParseFlags(int argc, char** argv, ServerOptions& options);

}  // namespace clserve
