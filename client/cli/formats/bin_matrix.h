// .fbin, .u8bin, .i8bin and .ibin, as DiskANN and the big-ann benchmarks write them: the numbers of
// rows and of columns as uint32, and then the elements.
#pragma once

#include "client/cli/formats/array.h"

namespace clserve::cli {

// Checks the file's size. The rows share its memory.
absl::StatusOr<StoredRows> FindBinRows(const Bytes& file, DataType type);

}  // namespace clserve::cli
