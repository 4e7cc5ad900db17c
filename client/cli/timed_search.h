#pragma once

#include "client/cli/workspace.h"
#include "client/program/text.h"

namespace clserve::cli {

// Runs `ask(call)` under a progress line, and fills in what `report` says of any search.
template <typename Ask>
auto TimedSearch(const Workspace& workspace, SearchReport& report, Ask ask) {
  Progress progress("Searching");
  CallOptions call = workspace.WithProgress(progress);
  if (Progress::Visible()) {
    call.on_batch = [&](int64_t done, int64_t total) {
      progress.Update(done >= total ? 1 : static_cast<double>(done) / total,
                      "of " + Counted(total, "query", "queries"));
    };
  }
  const auto start = std::chrono::steady_clock::now();
  auto result = ask(call);
  if (!result.ok()) return result;
  report.algorithm = result->algorithm;
  report.generation = result->generation;
  report.timing = {result->execution, Seconds(std::chrono::steady_clock::now() - start).count()};
  report.own_rows = result->own_rows;
  return result;
}

}  // namespace clserve::cli
