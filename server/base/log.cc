#include "server/base/log.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/mutex.h"
#include "server/base/id_issuer.h"

namespace clserve {
namespace {

constexpr size_t kMaxLoggedValue = 4096;
// A reader that is only slow gets this long to make room, once for each run of dropped lines.
constexpr int kWaitForReaderMs = 50;

std::atomic<LogLevel> least_logged_level = LogLevel::kWarning;

std::string StartOfLine(LogLevel level, absl::string_view event) {
  constexpr const char* kLevelNames[] = {"debug", "info", "warning", "error"};
  return absl::StrCat(
      "time=", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
      " level=", kLevelNames[static_cast<int>(level)], " event=", event);
}

// Writes to standard error without ever blocking on it. The descriptor itself stays in blocking
// mode, which it shares with other processes.
class LineWriter {
 public:
  void Write(absl::string_view line) {
    const MutexLock lock(mutex_);
    if (dropped_lines_ > 0) {
      const std::string notice =
          absl::StrCat(mid_line_ ? "\n" : "", StartOfLine(LogLevel::kWarning, "log_lines_dropped"),
                       " count=\"", dropped_lines_, "\"\n");
      if (TryWrite(notice, /*wait_ms=*/0)) dropped_lines_ = 0;
    }
    if (dropped_lines_ > 0 || !TryWrite(line, kWaitForReaderMs)) ++dropped_lines_;
  }

 private:
  bool TryWrite(absl::string_view text, int wait_ms) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!text.empty()) {
      pollfd output{STDERR_FILENO, POLLOUT};
      if (poll(&output, 1, wait_ms) != 1) return false;
      // A pipe that reports room takes this much without blocking.
      const ssize_t written =
          write(STDERR_FILENO, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
      if (written <= 0) return false;
      text.remove_prefix(written);
      mid_line_ = !text.empty();
    }
    return true;
  }

  Mutex mutex_;
  int64_t dropped_lines_ ABSL_GUARDED_BY(mutex_) = 0;
  bool mid_line_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void SetLogLevel(LogLevel level) { least_logged_level = level; }

bool IsLogged(LogLevel level) { return level >= least_logged_level; }

void Log(LogLevel level, absl::string_view event,
         std::initializer_list<std::pair<absl::string_view, absl::string_view>> fields) {
  if (IsLogged(level)) LogLine(level, event, LogFields(fields.begin(), fields.end()));
}

void LogLine(LogLevel level, absl::string_view event, const LogFields& fields) {
  if (!IsLogged(level)) return;
  std::string line = StartOfLine(level, event);
  for (const auto& [key, value] : fields) {
    const std::string shown = IdIssuer::HideSecrets(value.substr(0, kMaxLoggedValue));
    absl::StrAppend(&line, " ", key, "=\"", absl::CEscape(shown), "\"");
  }
  // Never destroyed: threads may still log while the process exits.
  static auto* const writer = new LineWriter;
  writer->Write(line + '\n');
}

}  // namespace clserve
