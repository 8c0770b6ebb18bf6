// Element types, and the choice of a template instance from a tensor's type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tf_ops/core/error.h"

namespace voxelflow {

// Storage only: arithmetic on these happens in float32.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// The values are those of tensorflow::DataType.
enum class DType {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kFloat16 = 19,
  kUint32 = 22,
  kUint64 = 23,
};

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, int32_t>) return DType::kInt32;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kUint8;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, bool>) return DType::kBool;
  if constexpr (std::is_same_v<T, BFloat16>) return DType::kBFloat16;
  if constexpr (std::is_same_v<T, Float16>) return DType::kFloat16;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::kUint32;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::kUint64;
}

// Calls `body(T{})` for the T among Types that `dtype` stands for.
template <typename... Types, typename Body>
void WithType(DType dtype, Body&& body) {
  const bool found = ((dtype == DTypeOf<Types>() && (body(Types{}), true)) || ...);
  Require(found, "unsupported element type ", static_cast<int>(dtype));
}

template <typename Body>
void WithPositionType(DType dtype, Body&& body) {
  WithType<float, double>(dtype, body);
}

template <typename Body>
void WithFeatureType(DType dtype, Body&& body) {
  WithType<float, double, BFloat16, Float16>(dtype, body);
}

inline size_t SizeOf(DType dtype) {
  size_t size = 0;
  WithType<float, double, int32_t, uint8_t, int64_t, bool, BFloat16, Float16, uint32_t, uint64_t>(
      dtype, [&](auto value) { size = sizeof(value); });
  return size;
}

}  // namespace voxelflow
