#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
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

  // Throws std::invalid_argument unless T is the type of `spec.dtype`. `data` has the raw bytes.
  template <typename T>
  std::span<T> As() const {
    // Types are compared by kind, since `long` and `long long` differ in name alone.
    const bool matches = VisitDataType(spec.dtype, []<typename Element>(Element) {
      return sizeof(Element) == sizeof(T) && std::is_integral_v<Element> == std::is_integral_v<T> &&
             std::is_signed_v<Element> == std::is_signed_v<T>;
    });
    if (!matches) throw std::invalid_argument("As<T> names another type than " + spec.ToString());
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }

  // The element at a row-major position, rounded to double.
  double At(int64_t position) const;

  TensorSpec spec;
  Bytes data;
};

}  // namespace clserve
