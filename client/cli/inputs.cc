#include "client/cli/inputs.h"

#include <dlfcn.h>

#include <filesystem>

#include "absl/strings/str_format.h"
#include "client/cli/formats/foreign.h"
#include "client/cli/formats/gzip.h"
#include "client/cli/progress.h"
#include "client/program/disk.h"
#include "client/program/text.h"
#include "common/host_limits.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Up to this size, one piece is quicker than batches, and small enough to hold.
constexpr size_t kLargestInOnePiece = 256 * kMiB;
// Small enough for plain malloc. Larger blocks are aligned to huge pages, and glibc does not reuse
// those once they are freed.
constexpr size_t kBatchBytes = 2 * kMiB;

// The file and the part of "FILE:NAME". Any other path is returned whole, with no part.
std::pair<std::string, std::string> SplitOffPart(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored)) return {path, ""};
  for (size_t colon = path.find(':'); colon != path.npos; colon = path.find(':', colon + 1)) {
    const std::string file = path.substr(0, colon);
    if (colon + 1 < path.size() && std::filesystem::is_regular_file(file, ignored)) {
      return {file, path.substr(colon + 1)};
    }
  }
  return {path, ""};
}

// Loads a format's module, which then stays for as long as the program runs.
absl::StatusOr<StoredPart::Opener> LoadReader(const ContainerFormat& format) {
  const std::string path = absl::StrCat("$ORIGIN/../lib/clserve/", format.module);
  void* const module = dlopen(path.c_str(), RTLD_LAZY);
  void* const open = module == nullptr ? nullptr : dlsym(module, "ClserveOpenContainer");
  if (open != nullptr) return reinterpret_cast<decltype(&ClserveOpenContainer)>(open);
  return Invalid("the reader of ", format.name, " files did not load from ../lib/clserve, seen ",
                 "from the folder of this program (", dlerror(), ")");
}

// Does for the names and labels of a text table what ParseFile does for its numbers: it notes a
// name that ends in .tsv, and refuses a file that is in some other format.
absl::StatusOr<TableOptions> OptionsForTextTable(const InputFile& file, TableOptions table) {
  table.named_tsv = DelimiterInName(file.path) == '\t';
  if (table.skip == 0) RETURN_IF_ERROR(file.WithPath(RefuseForeignFormat(file.content.view())));
  return table;
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path, const TableOptions& table) {
  const Progress progress("Reading " + path);
  const auto [file_path, part_name] = SplitOffPart(path);
  InputFile file{path};
  ASSIGN_OR_RETURN(file.content, ReadFile(file_path));
  if (IsGzip(file.content.view()) && !IsMatrixAsNamed(file.content, path)) {
    // The array that is parsed from it needs room too.
    ASSIGN_OR_RETURN(file.content,
                     file.WithPath(Gunzip(file.content.view(), HostMemoryLimit() / 4)));
  }
  const ContainerFormat* const format = ContainerFormatOf(file.content.view());
  if (format == nullptr) {
    if (part_name.empty()) return file;
    return Invalid(path, ": only FITS and HDF5 files have parts, and ", file_path, " is neither");
  }
  ASSIGN_OR_RETURN(const StoredPart::Opener open, file.WithPath(LoadReader(*format)));
  const std::string& name = part_name.empty() ? table.*format->chosen_part : part_name;
  ASSIGN_OR_RETURN(file.part, file.WithPath(StoredPart::Open(file.content, *format, open, name,
                                                             HostMemoryLimit())));
  return file;
}

absl::Status InputFile::ErrorWithPath(const absl::Status& failure) const {
  return Invalid(path == "-" ? "standard input" : path, ": ", failure.message());
}

absl::StatusOr<TableLayout> InputFile::FindLayout(TableOptions table) const {
  if (part) return part->Layout();
  ASSIGN_OR_RETURN(table, OptionsForTextTable(*this, table));
  std::string converted;
  ASSIGN_OR_RETURN(const absl::string_view text,
                   WithPath(TableText(content.view(), table, converted)));
  ASSIGN_OR_RETURN(const TableLayout whole, WithPath(FindTableLayout(text, table)));
  return TableLayout{
      .width = whole.width, .names = whole.names, .possible_names = whole.possible_names};
}

absl::StatusOr<Array> InputFile::Parse(const TableOptions& table) const {
  return WithPath(part ? part->Read(table) : ParseFile(content, path, {table, HostMemoryLimit()}));
}

void InputFile::PrintNotes(const std::vector<std::string>& notes) const {
  for (const std::string& note : notes) {
    absl::FPrintF(stderr, "clserve: note: %s: %s\n", Printable(path), note);
  }
}

absl::StatusOr<Array> InputFile::Read(const TableOptions& table) const {
  absl::StatusOr<Array> array = [&] {
    const Progress progress("Reading " + path);
    return Parse(table);
  }();
  if (array.ok()) PrintNotes(array->notes);
  return array;
}

absl::StatusOr<TableLabels> InputFile::ParseLabels(const LabelOptions& wanted,
                                                   TableOptions table) const {
  const Progress progress("Reading " + path);
  if (part) return WithPath(part->ReadLabels(wanted, table));
  ASSIGN_OR_RETURN(table, OptionsForTextTable(*this, table));
  return WithPath(cli::ParseLabels(content.view(), wanted, table));
}

absl::StatusOr<std::optional<StoredRows>> InputFile::LargeRows() const {
  if (part) {
    const std::optional<StoredRows> rows = part->Rows();
    return rows && rows->spec.bytes() > kLargestInOnePiece ? rows : std::nullopt;
  }
  if (content.size() <= kLargestInOnePiece) return std::nullopt;
  return WithPath(FindStoredRows(content, path));
}

BatchSource InputFile::InBatches(const StoredRows& rows, const RowBatch& labels) const {
  return [&, first = int64_t{0},
          released = size_t{0}]() mutable -> absl::StatusOr<std::optional<RowBatch>> {
    const int64_t total = rows.spec.shape[0];
    const size_t stored_row_bytes = content.size() / total;
    DropFromMemory(content.Sub(released, first * stored_row_bytes - released));
    released = first * stored_row_bytes;
    const size_t row_bytes = rows.spec.bytes() / total;
    const int64_t count = std::min<int64_t>(kBatchBytes / row_bytes + 1, total - first);
    if (count == 0) return std::nullopt;
    ASSIGN_OR_RETURN(Tensor points, WithPath(rows.read(first, count)));
    return labels.WithLabelsOf(std::move(points), std::exchange(first, first + count));
  };
}

absl::StatusOr<std::vector<InputFile>> OpenInputs(const std::vector<std::string>& paths,
                                                  const TableOptions& table) {
  std::vector<InputFile> files;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(files.emplace_back(), InputFile::Open(path, table));
  }
  for (const ContainerFormat& format : kContainerFormats) {
    const auto has_format = [&](const InputFile& file) {
      return ContainerFormatOf(file.content.view()) == &format;
    };
    if ((table.*format.chosen_part).empty() || std::ranges::any_of(files, has_format)) continue;
    return Invalid(format.flag, " is for ", format.name, " files, and no input is one");
  }
  if ((table.dtype || !table.columns.empty()) &&
      std::ranges::none_of(files, &InputFile::is_table)) {
    return Invalid(table.dtype ? "--dtype" : "--columns", " is for tables, and no input is one");
  }
  return files;
}

absl::StatusOr<Array> ReadInput(const std::string& path, const TableOptions& table) {
  ASSIGN_OR_RETURN(const std::vector<InputFile> files, OpenInputs({path}, table));
  return files[0].Read(table);
}

}  // namespace clserve::cli
