#pragma once

#include <vector>

#include "absl/status/status.h"
#include "common/tensor.h"

namespace clserve {

// Turns the points of an upsert into the type and the order of columns of their index.
struct RowConversion {
  bool changes_nothing() const { return from == to && columns.empty(); }
  size_t given_row_bytes() const { return dimensions * SizeOf(from); }
  size_t row_bytes() const { return dimensions * SizeOf(to); }

  // Converts whole rows, of which the first is row `first_row` of its call. Floats are rounded to a
  // float type. INVALID_ARGUMENT for any other value that `to` cannot hold.
  absl::Status Convert(const Bytes& given, int64_t first_row, const Bytes& target) const;

  DataType from = DataType::kFloat32;
  DataType to = DataType::kFloat32;
  int64_t dimensions = 0;
  // For each coordinate of the index, the given column that has it. Empty if the order is the same.
  std::vector<uint32_t> columns = {};
};

}  // namespace clserve
