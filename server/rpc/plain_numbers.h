// Tensors whose elements travel as lists of plain numbers instead of bytes.
#pragma once

#include "absl/status/statusor.h"
#include "clserve/v1/value.pb.h"
#include "common/tensor.h"

namespace clserve {

// What an element takes in any of the lists, on the wire and in memory.
inline constexpr size_t kPlainNumberBytes = 8;

bool HasPlainNumbers(const v1::Tensor& message);

// The elements of a message that has plain numbers, in the type of `spec`. The result is no larger
// than the list. A value that the type cannot hold is refused, except that `numbers` are rounded to
// a float type.
absl::StatusOr<Bytes> DecodePlainNumbers(const v1::Tensor& message, const TensorSpec& spec,
                                         absl::string_view field);

// Replaces the `data` of a valid tensor with the list that holds its type exactly.
void ChangeToPlainNumbers(v1::Tensor& message);

}  // namespace clserve
