#pragma once

#include <charconv>
#include <cmath>

#include "absl/strings/match.h"
#include "client/cli/formats/table/layout.h"

namespace clserve::cli {

// Reads, in one pass, a row as programs write it: one line with a plain number in each column that
// is wanted. Any other line it leaves to TakeRecord.
template <typename T>
class PlainRowReader {
 public:
  explicit PlainRowReader(const TableLayout& layout)
      : layout_(layout),
        applies_(layout.decimal_mark != layout.dialect.delimiter &&
                 absl::StrContains(",;\t| ", layout.dialect.delimiter)),
        wanted_(layout.width),
        row_(layout.width) {
    for (const size_t column : layout.columns) wanted_[column] = 1;
  }

  // Takes a row from the start of `text` and puts its columns in `out`, or else changes neither.
  bool Take(absl::string_view& text, T* out) {
    if (!applies_) return false;
    const char* at = text.begin();
    const char* const end = text.end();
    const auto skip = [&](char c) { return at != end && *at == c && ++at; };
    for (size_t i = 0; i < row_.size(); ++i) {
      if (i > 0 && !skip(layout_.dialect.delimiter)) return false;
      while (skip(' ')) continue;
      const bool quoted = skip('"');
      at = wanted_[i] ? ReadCell(at, end, row_[i])
                      : SkipText(at, end, quoted ? '"' : layout_.dialect.delimiter);
      if (at == nullptr || (quoted && !skip('"'))) return false;
    }
    skip('\r');
    if (!skip('\n')) return false;
    text.remove_prefix(at - text.begin());
    for (const size_t column : layout_.columns) *out++ = row_[column];
    return true;
  }

 private:
  // These three return where the cell ends, or null.
  const char* ReadCell(const char* at, const char* end, T& value) const {
    if (layout_.decimal_mark == '.') return ReadNumber(at, end, value);
    // With the two marks exchanged in a copy, a decimal comma is plain and a point is not.
    char copy[32];
    if (end - at < std::ssize(copy)) return nullptr;
    for (size_t i = 0; i < sizeof(copy); ++i)
      copy[i] = at[i] == ',' ? '.' : at[i] == '.' ? ',' : at[i];
    const char* const next = ReadNumber(copy, std::end(copy), value);
    return next == nullptr || next == std::end(copy) ? nullptr : at + (next - copy);
  }

  static const char* ReadNumber(const char* at, const char* end, T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      const auto [next, error] = std::from_chars(at, end, value);
      const bool may_be_rounded_integer = std::is_same_v<T, double> && std::fabs(value) >= 0x1p53;
      if (error == std::errc() && !may_be_rounded_integer) return next;
    }
    return nullptr;
  }

  // A blank cell may not count as one, and '#' may start a comment.
  static const char* SkipText(const char* at, const char* end, char closer) {
    if (at == end || static_cast<uint8_t>(*at) <= ' ' || *at == '"' || *at == '#') return nullptr;
    while (at != end && *at != closer && *at != '"' && *at != '\n' && *at != '\r') ++at;
    return at;
  }

  const TableLayout& layout_;
  const bool applies_;
  std::vector<uint8_t> wanted_;
  std::vector<T> row_;
};

}  // namespace clserve::cli
