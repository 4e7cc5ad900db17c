// `clserve index export`: a plain table of the rows, and the flags with which it reads back.
#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/lines.h"
#include "client/cli/index_commands.h"
#include "client/program/disk.h"
#include "client/program/names.h"
#include "client/program/text.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// The ids, the coordinates and then the attributes. Coordinates with no names are numbered from 0.
std::vector<std::string> HeaderNames(const IndexInfo& index) {
  std::vector<std::string> names = {"id"};
  for (int64_t i = 0; i < index.points.shape[1]; ++i) {
    names.push_back(index.columns.empty() ? absl::StrCat(i) : index.columns[i]);
  }
  for (const auto& [name, type] : index.attribute_types) names.push_back(name);
  return names;
}

absl::Status AppendRows(const Append& append, const IndexInfo& index, const RowBatch& rows,
                        char delimiter) {
  const int64_t count = rows.points.spec.shape[0];
  const int64_t width = rows.points.spec.shape[1];
  const int64_t cells = count * (1 + width + std::ssize(index.attribute_types));
  return AppendLines(append, count, cells, [&](std::string& text, int64_t row) {
    rows.string_ids ? AppendCell(text, *rows.string_ids, row) : AppendCell(text, rows.IdAt(row));
    VisitDataType(rows.points.spec.dtype, [&]<typename T>(T /*zero*/) {
      for (const T value : rows.points.As<T>().subspan(row * width, width)) {
        AppendNumber(text += delimiter, value);
      }
    });
    for (const auto& [name, type] : index.attribute_types) {
      text += delimiter;
      const auto series = rows.attributes.find(name);
      if (series != rows.attributes.end()) AppendCell(text, series->second, row);
    }
    text += '\n';
  });
}

// How a flag picks column `at`: by its name if a shell leaves that alone and it is unique. Else by
// a range of one, since a bare number may be another column's name.
std::string ColumnFlag(const std::vector<std::string>& names, size_t at, SeriesType type) {
  const std::string& name = names[at];
  const bool by_name = IsPlainName(name) && absl::c_count(names, name) == 1;
  return absl::StrCat(by_name ? name : absl::StrCat(at + 1, "-", at + 1), ":", TypeWord(type));
}

// The flags with which `index create` reads the file back as the same index, guessing nothing.
std::vector<std::string> CreateFlags(const IndexInfo& index, char delimiter, bool needs_ids) {
  const std::vector<std::string> names = HeaderNames(index);
  const int64_t dimensions = index.points.shape[1];
  std::vector<std::string> flags = {"--header"};
  const auto add = [&](const char* flag, const auto&... value) {
    flags.insert(flags.end(), {flag, absl::StrCat(value...)});
  };
  add("--delimiter", delimiter == '\t' ? "tab" : ",");
  if (delimiter == '\t') add("--decimal", ".");
  add("--columns", "2-", dimensions + 1);
  add("--dtype", NameOf(index.points.dtype));
  const SeriesType id_type = index.has_string_ids ? SeriesType::kString : SeriesType::kInt64;
  if (needs_ids) add("--ids-column", ColumnFlag(names, 0, id_type));
  std::vector<std::string> attributes;
  for (const auto& [name, type] : index.attribute_types) {
    attributes.push_back(ColumnFlag(names, 1 + dimensions + attributes.size(), type));
  }
  if (!attributes.empty()) add("--attributes", absl::StrJoin(attributes, ","));

  const IndexOptions& options = index.options;
  const IndexOptions usual;
  add("--metric", Spelling(options.metric));
  const auto exactly = [](std::string* text, double number) { AppendNumber(*text, number); };
  if (options.p) add("-p", absl::StrJoin({*options.p}, "", exactly));
  if (options.degrees) flags.emplace_back("--degrees");
  if (!options.box.empty()) add("--box", absl::StrJoin(options.box, ",", exactly));
  if (options.algorithm != usual.algorithm) add("--algorithm", Spelling(options.algorithm));
  if (options.splitting != usual.splitting) add("--splitting", Spelling(options.splitting));
  if (options.leaf_size != 0) add("--leaf-size", options.leaf_size);
  if (options.tree_depth != 0) add("--tree-depth", options.tree_depth);
  if (options.spread) flags.emplace_back("--spread");
  return flags;
}

}  // namespace

absl::Status RunExport(const Workspace& workspace, const ExportArguments& arguments) {
  ASSIGN_OR_RETURN(const char delimiter, CheckTableOutput(arguments.output, "an export"));
  ExportReport report{.file = arguments.output};
  // Whether the ids so far are 0, 1, 2 and so on, as a new index with no ids would number the rows.
  bool counts_up = true;
  const auto write = [&](const Append& append) -> absl::Status {
    Progress progress("Exporting");
    const auto take = [&](const IndexInfo& index, const RowBatch& rows) {
      if (report.rows == 0) RETURN_IF_ERROR(append(HeaderLine(HeaderNames(index), delimiter)));
      for (int64_t row = 0; row < rows.points.spec.shape[0]; ++row) {
        counts_up = counts_up && rows.IdAt(row) == Cell(report.rows + row);
      }
      report.rows += rows.points.spec.shape[0];
      progress.Update(static_cast<double>(report.rows) / index.points.shape[0],
                      "of " + Counted(index.points.shape[0], "row"));
      return AppendRows(append, index, rows, delimiter);
    };
    ASSIGN_OR_RETURN(report.index, workspace.client.ScanRows(arguments.name, take, arguments.scan,
                                                             workspace.call));
    if (report.rows > 0) return absl::OkStatus();
    return append(HeaderLine(HeaderNames(report.index), delimiter));
  };
  RETURN_IF_ERROR(WriteFiles({{.path = arguments.output, .write_more = write}}));
  report.create_flags = CreateFlags(report.index, delimiter, report.index.has_ids || !counts_up);
  workspace.reporter->Exported(report);
  return absl::OkStatus();
}

}  // namespace clserve::cli
