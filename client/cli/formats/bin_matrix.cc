#include "client/cli/formats/bin_matrix.h"

#include <cstring>

#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

// Why a matrix's data may not have the size that its header gives.
absl::string_view LikelyCauseOfSize(const Tensor& matrix) {
  if (matrix.data.size() < matrix.spec.bytes()) {
    return "the file is truncated, or its extension names another type";
  }
  if (matrix.spec.dtype == DataType::kInt32 && matrix.data.size() == 2 * matrix.spec.bytes()) {
    return "if it is a benchmark's ground truth, cut off the distances that follow its ids";
  }
  return "its extension may name another type";
}

}  // namespace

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
                   LikelyCauseOfSize(matrix));
  }
  return StoredRows{
      matrix.spec, [matrix](int64_t first, int64_t count) { return RowsOf(matrix, first, count); }};
}

}  // namespace clserve::cli
