#include "client/program/text.h"

#include <iconv.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

bool ContinuesCharacter(char byte) { return (byte & 0xc0) == 0x80; }

size_t CountCharacters(absl::string_view utf8) {
  return utf8.size() - std::ranges::count_if(utf8, ContinuesCharacter);
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    // UTF-8 spells the controls U+0080 to U+009F as C2 80 to C2 9F.
    if (text[i] == '\xc2' && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80) {
      result += absl::CHexEscape(text.substr(i++, 2));
    } else if (absl::ascii_iscntrl(text[i])) {
      result += absl::CHexEscape(text.substr(i, 1));
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string Abridged(absl::string_view text) {
  size_t size = std::min<size_t>(text.size(), 40);
  while (size > 0 && size < text.size() && ContinuesCharacter(text[size])) --size;
  return Printable(text.substr(0, size)) + (size < text.size() ? "..." : "");
}

std::string Quoted(absl::string_view text) { return "'" + Abridged(text) + "'"; }

absl::StatusOr<std::string> ToUtf8(absl::string_view text, const char* encoding) {
  std::string result(text.size() + text.size() / 2, '\0');
  char* in = const_cast<char*>(text.data());
  char* out = result.data();
  size_t in_left = text.size();
  size_t out_left = result.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return absl::ErrnoToStatus(errno, encoding);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return Invalid("its ", encoding, " breaks off at byte ", text.size() - in_left);
  result.resize(result.size() - out_left);
  return result;
}

bool IsUtf8(absl::string_view text) {
  return std::ranges::all_of(text, absl::ascii_isascii) || ToUtf8(text, "UTF-8").ok();
}

std::string Counted(uint64_t count, absl::string_view one, absl::string_view many) {
  if (count == 1) return absl::StrCat("1 ", one);
  return absl::StrCat(Grouped(count), " ", many.empty() ? absl::StrCat(one, "s") : many);
}

std::string Grouped(uint64_t count) {
  std::string text = absl::StrCat(count);
  for (int at = static_cast<int>(text.size()) - 3; at > 0; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::vector<std::string> InColumns(const Table& table, absl::string_view alignment) {
  std::vector<std::string> lines(table.size());
  for (size_t column = 0; column < table[0].size(); ++column) {
    size_t width = 0;
    for (const auto& row : table) width = std::max(width, CountCharacters(row[column]));
    const bool is_left = alignment[std::min(column, alignment.size() - 1)] == '<';
    for (size_t i = 0; i < table.size(); ++i) {
      const std::string& cell = table[i][column];
      const std::string padding(width - CountCharacters(cell), ' ');
      absl::StrAppend(&lines[i], is_left ? cell : padding, is_left ? padding : cell, "  ");
    }
  }
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  return lines;
}

}  // namespace clserve
