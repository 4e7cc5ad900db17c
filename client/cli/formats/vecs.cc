#include "client/cli/formats/vecs.h"

#include <atomic>
#include <cstring>

#include "common/parallel.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

constexpr size_t kLengthBytes = sizeof(int32_t);

int32_t LengthAt(absl::string_view file, size_t offset) {
  int32_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), kLengthBytes, offset);
  return length;
}

absl::StatusOr<Tensor> ReadRows(absl::string_view file, DataType type, int64_t first,
                                int64_t count) {
  const int32_t length = LengthAt(file, 0);
  const size_t row_bytes = length * SizeOf(type);
  const size_t stride = kLengthBytes + row_bytes;
  Tensor tensor = Tensor::Allocate({type, {count, length}});
  std::atomic<bool> ragged = false;
  ForEachRun(count, count * stride, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      const char* const row = file.data() + (first + i) * stride;
      if (std::memcmp(row, &length, kLengthBytes) != 0) ragged = true;
      std::memcpy(tensor.data.data() + i * row_bytes, row + kLengthBytes, row_bytes);
    }
  });
  if (!ragged) return tensor;
  size_t row = 0;
  while (LengthAt(file, row * stride) == length) ++row;
  return Invalid("row ", row, " at byte ", row * stride, " has length ",
                 LengthAt(file, row * stride), ", but row 0 has ", length);
}

}  // namespace

absl::StatusOr<StoredRows> FindVecsRows(const Bytes& file, DataType type) {
  const int32_t length = LengthAt(file.view(), 0);
  if (length < 1) return Invalid("row 0 has length ", length, "; it must be at least 1");
  const size_t stride = kLengthBytes + length * SizeOf(type);
  const auto rows = static_cast<int64_t>(file.size() / stride);
  const auto read = [file, type](int64_t first, int64_t count) {
    return ReadRows(file.view(), type, first, count);
  };
  if (file.size() % stride == 0) return StoredRows{{type, {rows, length}}, read};
  // A row of another length shifts all that follow it, and so shows in the last.
  if (rows > 0) RETURN_IF_ERROR(read(rows - 1, 1).status());
  return Invalid("the file is truncated: it ends at byte ", file.size(), ", inside row ", rows);
}

}  // namespace clserve::cli
