#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace clserve {

// The numbers are those of the wire.
enum class DataType {
  kUint8 = 1,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat16,
  kFloat32,
  kFloat64,
};

inline constexpr DataType kAllDataTypes[] = {
    DataType::kUint8,   DataType::kInt8,    DataType::kUint16,  DataType::kInt16,
    DataType::kUint32,  DataType::kInt32,   DataType::kUint64,  DataType::kInt64,
    DataType::kFloat16, DataType::kFloat32, DataType::kFloat64,
};

// An IEEE 754 binary16 number on the host.
struct Half {
  Half() = default;
  // Rounds to nearest even.
  explicit Half(double value);
  explicit operator double() const;

  uint16_t bits = 0;
};

// Calls `visit` with a zero of the C++ type that `type` stands for.
template <typename Visitor>
constexpr decltype(auto) VisitDataType(DataType type, Visitor&& visit) {
  // clang-format off
  switch (type) {
    case DataType::kUint8: return visit(uint8_t{});
    case DataType::kInt8: return visit(int8_t{});
    case DataType::kUint16: return visit(uint16_t{});
    case DataType::kInt16: return visit(int16_t{});
    case DataType::kUint32: return visit(uint32_t{});
    case DataType::kInt32: return visit(int32_t{});
    case DataType::kUint64: return visit(uint64_t{});
    case DataType::kInt64: return visit(int64_t{});
    case DataType::kFloat16: return visit(Half{});
    case DataType::kFloat32: return visit(float{});
    case DataType::kFloat64: break;
  }
  // clang-format on
  return visit(double{});
}

template <typename T>
consteval DataType DataTypeOf() {
  const DataType* type = kAllDataTypes;
  while (!VisitDataType(*type, [](auto zero) { return std::is_same_v<decltype(zero), T>; })) {
    ++type;
  }
  return *type;
}

constexpr size_t SizeOf(DataType type) {
  return VisitDataType(type, [](auto zero) { return sizeof(zero); });
}

constexpr bool IsFloat(DataType type) { return type >= DataType::kFloat16; }

// Whether the type has negative values.
constexpr bool IsSigned(DataType type) {
  return VisitDataType(type, [](auto zero) { return !std::is_unsigned_v<decltype(zero)>; });
}

// NumPy's name, such as "uint8".
absl::string_view NameOf(DataType type);
absl::StatusOr<DataType> ParseDataType(absl::string_view name);

}  // namespace clserve
