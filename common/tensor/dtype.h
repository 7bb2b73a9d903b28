#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace replayring {

// The numbers are those of tensor.proto.
enum class DType : uint8_t {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kString,
  kBytes,
  kJson,
};

// In the order of promotion. Text stands for the three dtypes that vary in length.
enum class DTypeKind : uint8_t { kBool, kInteger, kFloat, kComplex, kText };

absl::string_view DTypeName(DType dtype);
DTypeKind KindOf(DType dtype);
inline bool IsText(DType dtype) { return dtype >= DType::kString; }

// The bytes of an element; for text, those of its length.
size_t ItemSize(DType dtype);

// torch.promote_types.
absl::StatusOr<DType> PromoteTypes(DType a, DType b);

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr int kWidthRank = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    constexpr DType kNarrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUint8;
    return static_cast<DType>(static_cast<int>(kNarrowest) + kWidthRank);
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DType::kComplex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "T is not a tensor's element type");
    return DType::kComplex128;
  }
}

}  // namespace replayring
