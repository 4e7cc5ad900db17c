#include "client/cli/formats/vecs.h"

#include <cstring>

#include "common/status_macros.h"

namespace clserve::cli {

absl::StatusOr<Tensor> ParseVecs(absl::string_view file, DataType type) {
  int32_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof(length));
  if (length < 1) return Invalid("row 0 has length ", length, "; it must be at least 1");
  const size_t row_bytes = length * SizeOf(type);
  const size_t stride = sizeof(length) + row_bytes;
  const auto rows = static_cast<int64_t>(file.size() / stride);
  Tensor tensor = Tensor::Allocate({type, {rows, length}});
  for (int64_t row = 0; row < rows; ++row) {
    const char* stored = file.data() + row * stride;
    int32_t own_length = 0;
    std::memcpy(&own_length, stored, sizeof(own_length));
    if (own_length != length) {
      return Invalid("row ", row, " at byte ", row * stride, " has length ", own_length,
                     ", but row 0 has ", length);
    }
    std::memcpy(tensor.data.data() + row * row_bytes, stored + sizeof(length), row_bytes);
  }
  if (file.size() % stride != 0) {
    return Invalid("the file is truncated: it ends at byte ", file.size(), ", inside row ", rows);
  }
  return tensor;
}

}  // namespace clserve::cli
