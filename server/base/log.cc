#include "server/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace clserve {
namespace {

constexpr size_t kMaxLoggedValue = 4096;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

spdlog::logger& Logger() {
  // Never destroyed: threads may still log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("time=%Y-%m-%dT%H:%M:%S.%eZ level=%l %v", spdlog::pattern_time_type::utc);
    made->set_level(spdlog::level::warn);
    return made;
  }();
  return *logger;
}

}  // namespace

void SetLogLevel(LogLevel level) { Logger().set_level(ToSpdlog(level)); }

bool IsLogged(LogLevel level) { return Logger().should_log(ToSpdlog(level)); }

void Log(LogLevel level, absl::string_view event,
         std::initializer_list<std::pair<absl::string_view, absl::string_view>> fields) {
  if (!IsLogged(level)) return;
  std::string line = absl::StrCat("event=", event);
  for (const auto& [key, value] : fields) {
    absl::StrAppend(&line, " ", key, "=\"", absl::CEscape(value.substr(0, kMaxLoggedValue)), "\"");
  }
  Logger().log(ToSpdlog(level), spdlog::string_view_t(line));
}

}  // namespace clserve
