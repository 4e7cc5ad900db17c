// Gathers and scatters the rows of dense arrays.
#pragma once

#include <span>

#include "server/values/value.h"

namespace clserve {

// A list of rows on a device: `count` uint32 numbers, from entry `first` of `which` on. Each number
// is relative to row `first_row`.
struct RowList {
  Buffer which;
  int64_t first = 0;
  int64_t count = 0;
  int64_t first_row = 0;
};

// A new buffer with the listed rows of `full`.
absl::StatusOr<Buffer> GatherRows(CommandQueue& queue, const Buffer& full, size_t row_bytes,
                                  const RowList& list);

// Copies the rows of `packed` to the listed rows of `full`.
absl::Status ScatterRows(CommandQueue& queue, const Buffer& packed, size_t row_bytes,
                         const RowList& list, const Buffer& full);

// A new buffer with rows of a kept matrix, wherever that is. `rows` count from `first_row`. The
// host's cores share the work if it is in host memory.
absl::StatusOr<Buffer> FetchRows(CommandQueue& queue, Value& matrix, int64_t first_row,
                                 std::span<const uint32_t> rows);

// Does what Value::CopyTo does, but faster for a large part of a mapped file. Such memory cannot be
// pinned, so the host's cores share the work of staging it, and the copy is then complete when this
// returns.
absl::Status FetchRange(CommandQueue& queue, Value& value, size_t offset, size_t bytes,
                        const Buffer& target, size_t target_offset);

// A new buffer whose column j is column `columns[j]` of `source`. Both are [rows, columns.size()].
absl::StatusOr<Buffer> GatherColumns(CommandQueue& queue, const Buffer& source, DataType type,
                                     int64_t rows, std::vector<uint32_t> columns);

}  // namespace clserve
