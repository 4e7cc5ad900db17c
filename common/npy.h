// NumPy's .npy format.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/tensor.h"

namespace clserve {

struct NpyHeader {
  TensorSpec spec;
  bool big_endian = false;
  bool fortran_order = false;
  size_t data_offset = 0;
};

// Reads a header of any version from the first bytes of a file.
absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view file);

// The tensor in a whole file, little-endian and row-major. Shares `file` where it already is.
absl::StatusOr<Tensor> ParseNpy(const Bytes& file);

// The same for `count` entries of the first axis from `first` on, which must exist.
absl::StatusOr<Tensor> ParseNpyRows(const Bytes& file, int64_t first, int64_t count);

// What goes before the data of such a tensor; a multiple of 64 bytes.
std::string FormatNpyHeader(const TensorSpec& spec);

}  // namespace clserve
