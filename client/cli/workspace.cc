#include "client/cli/workspace.h"

#include "common/status_macros.h"

namespace clserve::cli {
namespace {

template <typename T>
absl::StatusOr<T> ForFile(const std::string& path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Invalid(path, ": ", result.status().message());
}

}  // namespace

CallOptions Workspace::WithProgress(Progress& progress) const {
  CallOptions options = call;
  options.on_progress = [&progress](size_t done, size_t total) {
    progress.Update(done >= total ? 1 : static_cast<double>(done) / total,
                    absl::StrCat("of ", FormatBytes(total), " moved"));
  };
  return options;
}

absl::Status CheckOutput(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(ForFile(path, FindEncoder(path)).status());
  return CheckWritable(path);
}

absl::StatusOr<char> CheckTableOutput(const std::string& path, absl::string_view what) {
  const std::optional<char> delimiter = DelimiterInName(path);
  if (!delimiter || !FindEncoder(path).ok()) {
    return Invalid(path, ": the name of ", what, " must end in .csv or .tsv");
  }
  RETURN_IF_ERROR(CheckWritable(path));
  return *delimiter;
}

absl::Status Save(const std::vector<Saved>& results, std::vector<OutputFile> files) {
  const Progress progress("Writing");
  for (const auto& [tensor, path, columns] : results) {
    if (path.empty()) continue;
    ASSIGN_OR_RETURN(Encoded content, ForFile(path, EncodeFile(tensor, columns, path)));
    files.push_back({path, std::move(content)});
  }
  return WriteFiles(files);
}

}  // namespace clserve::cli
