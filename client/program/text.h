// Text for people.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace clserve {

// `text` with its control characters escaped, so that it stays one line and a terminal obeys none.
std::string Printable(absl::string_view text);

// The start of `text`, printable.
std::string Abridged(absl::string_view text);
// The same in quotes, for a message.
std::string Quoted(absl::string_view text);

// Fails unless all of `text` is in `encoding`, which is "UTF-8" or "UTF-16".
absl::StatusOr<std::string> ToUtf8(absl::string_view text, const char* encoding);

bool IsUtf8(absl::string_view text);

// Such as "1 line" or "12,000 lines".
std::string Counted(uint64_t count, absl::string_view one, absl::string_view many = "");

// Such as "12,000".
std::string Grouped(uint64_t count);

// Rows of cells, the headings first.
using Table = std::vector<std::vector<std::string>>;

// A line for each row. `alignment` has '<' or '>' for each column; the last stands for any more.
std::vector<std::string> InColumns(const Table& table, absl::string_view alignment);

}  // namespace clserve
