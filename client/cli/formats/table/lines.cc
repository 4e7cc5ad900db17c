#include "client/cli/formats/table/lines.h"

#include "common/arithmetic.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {

absl::Status AppendLines(const Append& append, int64_t items, int64_t cells,
                         const std::function<void(std::string& text, int64_t item)>& format) {
  // A thread takes a few milliseconds over this many, and their text is held until all are done.
  constexpr int64_t kCellsInRun = 1 << 16;
  constexpr int64_t kLeastCellsOfThread = 1 << 13;
  std::vector<std::string> texts(ThreadsFor(cells, kLeastCellsOfThread));
  const int64_t threads = std::ssize(texts);
  const int64_t run = CeilDiv(items, threads * (cells / (threads * kCellsInRun) + 1));
  for (int64_t first = 0; first < items; first += threads * run) {
    InParallel(texts.size(), [&](size_t thread) {
      // Threads that wrote to neighbouring strings would fight over their cache lines.
      std::string text = std::move(texts[thread]);
      text.clear();
      const int64_t begin = first + static_cast<int64_t>(thread) * run;
      for (int64_t item = begin; item < std::min(begin + run, items); ++item) format(text, item);
      texts[thread] = std::move(text);
    });
    for (const std::string& text : texts) RETURN_IF_ERROR(append(text));
  }
  return absl::OkStatus();
}

}  // namespace clserve::cli
