#pragma once

#include <chrono>

#include "client/cli/formats/formats.h"
#include "client/cli/progress.h"
#include "client/cli/reporter.h"
#include "client/program/disk.h"

namespace clserve::cli {

// What every command works with.
struct Workspace {
  // Runs `calls(options)` under a progress line, and sets `seconds` to how long it took.
  template <typename Calls>
  auto Timed(std::string activity, double& seconds, Calls calls) const {
    Progress progress(std::move(activity));
    const auto start = std::chrono::steady_clock::now();
    auto result = calls(WithProgress(progress));
    seconds = Seconds(std::chrono::steady_clock::now() - start).count();
    return result;
  }

  // `call`, with its transfers shown on `progress`.
  CallOptions WithProgress(Progress& progress) const;

  Client client;
  CallOptions call;
  TableOptions table;
  std::unique_ptr<Reporter> reporter;
};

// Checks a path before the work is done. An empty one is no output.
absl::Status CheckOutput(const std::string& path);

// The same for `what`, which only a table can hold. Returns the delimiter that its name asks for.
absl::StatusOr<char> CheckTableOutput(const std::string& path, absl::string_view what);

// Writes `files`, and those results that name a file.
absl::Status Save(const std::vector<Saved>& results, std::vector<OutputFile> files = {});

}  // namespace clserve::cli
