// Sharing the body of a table among threads.
#pragma once

#include <vector>

#include "absl/strings/match.h"
#include "client/cli/formats/table/table.h"
#include "common/parallel.h"

namespace clserve::cli {

// Cuts `body` into pieces of whole lines, one for each thread, and returns the StatusOr that
// `read(pieces)` gives. A cut inside a quoted cell leaves a quote open, which `read` must refuse.
// The body is then read again in one piece.
template <typename Read>
auto ReadInPieces(absl::string_view body, const Read& read) {
  std::vector<absl::string_view> pieces;
  absl::string_view rest = body;
  for (size_t left = ThreadsFor(body.size(), kMinTextBytesPerThread); left > 0; --left) {
    pieces.push_back(
        rest.substr(0, std::min(rest.find('\n', rest.size() / left), rest.size()) + 1));
    rest.remove_prefix(pieces.back().size());
  }
  auto result = read(pieces);
  if (result.ok() || pieces.size() == 1 || !absl::StrContains(body, '"')) return result;
  return read({body});
}

}  // namespace clserve::cli
