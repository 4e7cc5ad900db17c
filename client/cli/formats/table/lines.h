// Writes a long table, with the cores sharing the formatting.
#pragma once

#include "client/program/disk.h"

namespace clserve::cli {

// Gives `append` the text that `format` adds for each of `items`, in order. They have about `cells`
// in all. Several threads call `format` at once.
absl::Status AppendLines(const Append& append, int64_t items, int64_t cells,
                         const std::function<void(std::string& text, int64_t item)>& format);

}  // namespace clserve::cli
