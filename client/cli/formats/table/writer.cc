#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/header.h"
#include "client/cli/formats/table/table.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Empty if there are no names, or if they would read back as a row.
std::string HeaderLine(const std::vector<std::string>& names, char delimiter) {
  std::string line;
  if (names.empty() || !IsWords({.cells = {names.begin(), names.end()}})) return line;
  for (const std::string& name : names) {
    // The apostrophe keeps a spreadsheet from running the name as a formula.
    const bool is_formula = !name.empty() && absl::StrContains("=+-@", name[0]);
    const bool is_plain =
        absl::c_all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    line += is_plain ? name
                     : absl::StrCat(is_formula ? "\"'" : "\"",
                                    absl::StrReplaceAll(name, {{"\"", R"("")"}}), "\"");
    line += &name == &names.back() ? '\n' : delimiter;
  }
  return line;
}

bool StartsLikeHeader(const Encoded& rows, char delimiter) {
  std::string top;
  for (const Bytes& piece : rows) absl::StrAppend(&top, piece.view().substr(0, kMiB - top.size()));
  return MayBeNumberedHeader(Sample(top, {delimiter}));
}

// Between tabs, the point of 1.234 may separate thousands. If all points are of that kind, this
// settles them by writing the first as 1.2340.
void SettleDecimalPoint(Encoded& rows) {
  auto doubtful = rows.end();
  size_t doubtful_end = 0;
  for (auto piece = rows.begin(); piece != rows.end(); ++piece) {
    const absl::string_view text = piece->view();
    for (size_t at = text.find('.'); at != text.npos; at = text.find('.', at + 1)) {
      const size_t begin = text.find_last_of("\t\n", at) + 1;
      const size_t end = text.find_first_of("\t\n", at);
      if (!IsNumber(text.substr(begin, end - begin), ',')) return;
      if (doubtful != rows.end()) continue;
      doubtful = piece;
      doubtful_end = end;
    }
  }
  if (doubtful == rows.end()) return;
  std::string text(doubtful->view());
  text.insert(doubtful_end, "0");
  *doubtful = Bytes::Own(std::move(text));
}

}  // namespace

absl::StatusOr<Encoded> EncodeTable(const Tensor& tensor, char delimiter,
                                    const std::vector<std::string>& names) {
  const TensorSpec& spec = tensor.spec;
  if (spec.rank() > 2) {
    return Invalid("a table has two axes, but this is ", spec.ToString(), "; write .npy");
  }
  const size_t columns = spec.rank() == 2 ? spec.shape[1] : 1;
  const size_t elements = spec.elements();
  // About the most that a number and its delimiter take.
  const size_t cell_bytes = 3 * SizeOf(spec.dtype) + 2;
  Encoded pieces(ThreadsFor(elements * cell_bytes, kTextShare));
  InParallel(pieces.size(), [&](size_t piece) {
    const size_t begin = elements * piece / pieces.size();
    const size_t end = elements * (piece + 1) / pieces.size();
    std::string text;
    text.reserve((end - begin) * cell_bytes);
    VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) {
      for (size_t i = begin; i < end; ++i) {
        AppendNumber(text, tensor.As<T>()[i]);
        text += (i + 1) % columns == 0 ? '\n' : delimiter;
      }
    });
    pieces[piece] = Bytes::Own(std::move(text));
  });
  if (delimiter == '\t' && columns > 1) SettleDecimalPoint(pieces);
  std::string start = HeaderLine(names, delimiter);
  // Any program reads "00,1,2" as the same integers, and ParseTable knows that they are a row.
  if (start.empty() && StartsLikeHeader(pieces, delimiter)) start = "0";
  if (!start.empty()) pieces.insert(pieces.begin(), Bytes::Own(std::move(start)));
  return pieces;
}

}  // namespace clserve::cli
