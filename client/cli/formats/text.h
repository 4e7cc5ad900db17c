#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace clserve::cli {

// `text` with its control characters escaped, so that it stays one line and a terminal obeys none.
std::string Printable(absl::string_view text);

// The start of `text`, printable and in quotes, for a message.
std::string Quoted(absl::string_view text);

// Such as "1 line" or "12,000 lines".
std::string Counted(uint64_t count, absl::string_view one, absl::string_view many = "");

// Such as "12,000".
std::string Grouped(uint64_t count);

}  // namespace clserve::cli
