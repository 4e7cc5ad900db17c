#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/options.h"
#include "common/series.h"
#include "common/tensor.h"

namespace clserve {

// What one device holds of an index. index.proto describes the fields.
struct Residence {
  std::string device;
  int64_t searchable_rows = 0;
  int64_t full_rows = 0;
  size_t bytes = 0;
};

struct IndexInfo {
  // A durable name, or the handle of an unnamed index.
  std::string name;
  uint64_t generation = 0;
  // The type and the shape of the live rows' points.
  TensorSpec points;
  IndexOptions options;
  bool has_ids = false;
  // In a listing: why the index's file cannot be read. Only `name` is set beside it.
  std::string error;
  // Empty, or the name of each coordinate.
  std::vector<std::string> columns;
  bool has_string_ids = false;
  AttributeTypes attribute_types;

  // Where the index resides on the server that answered, and what it costs there.
  std::vector<Residence> residences;
  size_t host_bytes = 0;
  size_t disk_bytes = 0;
  int segments = 0;
  // Rows that are deleted and that compaction has not yet removed.
  int64_t dead_rows = 0;
};

// Which generation of an index answers a read. At most one may be set. By default it has every
// change that the caller has made, and others' from over a second ago.
struct Freshness {
  // This one or a later one.
  uint64_t min_generation = 0;
  // Exactly this one. The read fails with ABORTED once it has been collected.
  uint64_t at_generation = 0;
};

}  // namespace clserve
