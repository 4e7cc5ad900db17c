#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor.h"

namespace clserve::cli {

// What a file holds.
struct Array {
  Tensor tensor;
  // The names along the last axis: a table's header, or an image's channels. Often empty.
  std::vector<std::string> names;
  // The unit of each column, if a table states any.
  std::vector<std::string> units;
  // For a table without names, the words of each comment that may be either its header or a remark.
  std::vector<std::vector<std::string>> possible_names;
  bool is_table = false;
  // An image whose last axis is its channels.
  bool has_channels = false;
  // What the reader left out, for the user to see.
  std::vector<std::string> notes;
};

// A matrix in a file, of which any rows can be read without the others.
struct StoredRows {
  TensorSpec spec;
  std::function<absl::StatusOr<Tensor>(int64_t first, int64_t count)> read;
};

// The bytes of a file, in order.
using Encoded = std::vector<Bytes>;

}  // namespace clserve::cli
