#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/bytes.h"
#include "common/data_type.h"

namespace clserve {

inline constexpr int kMaxRank = 8;

// Outermost axis first.
using Shape = std::vector<int64_t>;

// Such as "[2, 13, 32]".
std::string FormatShape(const Shape& shape);

// All that is known of a tensor without its data.
struct TensorSpec {
  // Checks the rank, the sizes and `fraction_bits`. The message starts with `field`. Once it has
  // passed, no product of sizes and the element size reaches 2^56.
  absl::Status Validate(absl::string_view field) const;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const;
  size_t bytes() const { return static_cast<size_t>(elements()) * SizeOf(dtype); }
  // Such as "uint8 [2, 13, 32]".
  std::string ToString() const;

  bool operator==(const TensorSpec&) const = default;

  DataType dtype = DataType::kUint8;
  Shape shape;
  int fraction_bits = 0;
};

// A dense row-major array in host memory. Copies share the data.
struct Tensor {
  // Uninitialised.
  static Tensor Allocate(TensorSpec spec) {
    Bytes data = Bytes::Allocate(spec.bytes());
    return {std::move(spec), std::move(data)};
  }

  template <typename T>
  static Tensor Of(Shape shape, std::vector<T> values) {
    return {{DataTypeOf<T>(), std::move(shape)}, Bytes::Own(std::move(values))};
  }

  // T must be the type of `spec.dtype`.
  template <typename T>
  std::span<T> As() const {
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }

  // The element at a row-major position, rounded to double.
  double At(int64_t position) const;

  TensorSpec spec;
  Bytes data;
};

}  // namespace clserve
