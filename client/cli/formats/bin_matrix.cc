#include "client/cli/formats/bin_matrix.h"

#include <cstring>

#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::cli {

absl::StatusOr<StoredRows> FindBinRows(const Bytes& file, DataType type) {
  uint32_t sizes[2];
  if (file.size() < sizeof(sizes)) return Invalid("the file is truncated inside its header");
  std::memcpy(sizes, file.data(), sizeof(sizes));
  const Tensor matrix{{type, {sizes[0], sizes[1]}},
                      file.Sub(sizeof(sizes), file.size() - sizeof(sizes))};
  RETURN_IF_ERROR(matrix.spec.Validate("its header"));
  if (sizes[1] == 0) return Invalid("its header gives the rows no columns");
  if (matrix.data.size() != matrix.spec.bytes()) {
    return Invalid("its header says ", matrix.spec.ToString(), ", which takes ",
                   matrix.spec.bytes(), " bytes, but ", matrix.data.size(), " follow; ",
                   matrix.data.size() < matrix.spec.bytes()
                       ? "the file is truncated, or its extension names another type"
                       : "its extension may name another type");
  }
  return StoredRows{
      matrix.spec, [matrix](int64_t first, int64_t count) { return RowsOf(matrix, first, count); }};
}

}  // namespace clserve::cli
