#include "client/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace clserve::cli {

bool IsTerminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && absl::NullSafeStringView(std::getenv("TERM")) != "dumb";
}

int TerminalWidth() {
  winsize size = {};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::string Styled(Style style, absl::string_view text) {
  static const bool colored =
      IsTerminal(stdout) && absl::NullSafeStringView(std::getenv("NO_COLOR")).empty();
  if (!colored) return absl::StrCat(text);
  return absl::StrCat("\033[", static_cast<int>(style), "m", text, "\033[0m");
}

std::string Repeat(absl::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) absl::StrAppend(&result, text);
  return result;
}

void PrintLine(absl::string_view line) {
  absl::PrintF("%s\n", absl::StripTrailingAsciiWhitespace(line));
}

void PrintColumns(const std::vector<std::string>& titles, absl::string_view alignment,
                  const std::vector<std::vector<std::string>>& rows) {
  std::vector<int> widths(titles.size());
  const auto measure = [&](const std::vector<std::string>& row) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  };
  const auto lay_out = [&](const std::vector<std::string>& row) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%*s  ", alignment[i] == '<' ? -widths[i] : widths[i], row[i]);
    }
    return absl::StrCat(absl::StripTrailingAsciiWhitespace(line));
  };
  measure(titles);
  std::for_each(rows.begin(), rows.end(), measure);
  PrintLine(Styled(Style::kBold, lay_out(titles)));
  for (const std::vector<std::string>& row : rows) PrintLine(lay_out(row));
}

std::string FormatSeconds(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.0f µs", seconds * 1e6);
  if (seconds < 0.9995) return absl::StrFormat("%.3g ms", seconds * 1e3);
  return absl::StrFormat("%.2f s", seconds);
}

}  // namespace clserve::cli
