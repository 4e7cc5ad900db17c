#include "client/cli/workspace.h"

#include <unistd.h>

#include "absl/strings/str_format.h"
#include "client/cli/formats/text.h"
#include "client/program/disk.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

template <typename T>
absl::StatusOr<T> ForFile(const std::string& path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Invalid(path, ": ", result.status().message());
}

absl::StatusOr<Array> ReadWithProgress(const std::string& path, const TableOptions& table) {
  const Progress progress("Reading " + path);
  const size_t host_memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  return ForFile(path == "-" ? "standard input" : path,
                 ParseFile(file, path, {table, host_memory}));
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

absl::StatusOr<Array> ReadArray(const std::string& path, const TableOptions& table,
                                const std::vector<std::string>& column_order) {
  ASSIGN_OR_RETURN(Array array, ReadWithProgress(path, table));
  AlignColumns(column_order, array);
  for (const std::string& note : array.notes) {
    absl::FPrintF(stderr, "clserve: note: %s: %s\n", Printable(path), note);
  }
  return array;
}

absl::Status CheckTableOptionsApply(const TableOptions& table, bool any_table) {
  if (any_table || (table.columns.empty() && !table.dtype)) return absl::OkStatus();
  return Invalid(table.dtype ? "--dtype" : "--columns", " is for tables, and no input is one");
}

absl::Status CheckOutput(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(ForFile(path, FindEncoder(path)).status());
  return CheckWritable(path);
}

absl::Status Save(const std::vector<Saved>& results) {
  const Progress progress("Writing");
  std::vector<OutputFile> files;
  for (const auto& [tensor, path] : results) {
    if (path.empty()) continue;
    ASSIGN_OR_RETURN(const Encoder encode, FindEncoder(path));
    ASSIGN_OR_RETURN(Encoded content, ForFile(path, encode(tensor)));
    files.push_back({path, std::move(content)});
  }
  return WriteFiles(files);
}

}  // namespace clserve::cli
