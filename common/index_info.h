#pragma once

#include <cstdint>
#include <string>

#include "common/options.h"
#include "common/tensor.h"

namespace clserve {

struct IndexInfo {
  // A durable name, or the handle of an unnamed index.
  std::string name;
  uint64_t generation = 0;
  TensorSpec points;
  IndexOptions options;
  bool has_ids = false;
  // In a listing: why the index's file cannot be read. Only `name` is set beside it.
  std::string error;
};

}  // namespace clserve
