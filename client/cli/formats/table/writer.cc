#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/formats/table/header.h"
#include "client/cli/formats/table/table.h"
#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

bool StartsLikeHeader(const Encoded& rows, char delimiter) {
  std::string top;
  for (const Bytes& piece : rows) absl::StrAppend(&top, piece.view().substr(0, kMiB - top.size()));
  return MayBeNumberedHeader(Sample(top, {delimiter}));
}

// In a table with tabs, the reader refuses 1.234 if nothing shows whether its point marks decimals
// or thousands. If every number with a point is ambiguous like that, this writes the first
// as 1.2340.
void DisambiguateDecimalPoint(Encoded& rows) {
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

bool IsPlainName(absl::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         absl::c_all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string HeaderLine(const std::vector<std::string>& names, char delimiter) {
  std::string line;
  for (const std::string& name : names) {
    if (IsPlainName(name) || IsInteger(name)) {
      line += name;
    } else {
      AppendQuoted(line, name);
    }
    line += &name == &names.back() ? '\n' : delimiter;
  }
  return line;
}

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
  Encoded pieces(ThreadsFor(elements * cell_bytes, kMinTextBytesPerThread));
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
  if (delimiter == '\t' && columns > 1) DisambiguateDecimalPoint(pieces);
  // Other names would read back as a row.
  const bool are_words = IsWords({.cells = {names.begin(), names.end()}});
  std::string start = are_words ? HeaderLine(names, delimiter) : "";
  // Any program reads "00,1,2" as the same integers, and ParseTable knows that they are a row.
  if (start.empty() && StartsLikeHeader(pieces, delimiter)) start = "0";
  if (!start.empty()) pieces.insert(pieces.begin(), Bytes::Own(std::move(start)));
  return pieces;
}

}  // namespace clserve::cli
