#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace clserve {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// The default is kWarning.
void SetLogLevel(LogLevel level);
bool IsLogged(LogLevel level);

// Writes one logfmt line to standard error. Values are quoted, escaped and cut to a few KiB, so
// they may come from clients, and the secret of any handle or region in them is left out. While
// nobody reads standard error, lines are dropped and counted.
void Log(LogLevel level, absl::string_view event,
         std::initializer_list<std::pair<absl::string_view, absl::string_view>> fields = {});

// The same, for fields that are gathered one by one.
using LogFields = std::vector<std::pair<absl::string_view, std::string>>;
void LogLine(LogLevel level, absl::string_view event, const LogFields& fields);

}  // namespace clserve
