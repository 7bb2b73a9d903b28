#include "common/tensor/dtype.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are viewed as they travel");

struct DTypeInfo {
  const char* name;
  size_t size;
  DTypeKind kind;
};

// In the order of DType.
constexpr DTypeInfo kDTypes[] = {
    {"bool", 1, DTypeKind::kBool},           {"int8", 1, DTypeKind::kInteger},
    {"int16", 2, DTypeKind::kInteger},       {"int32", 4, DTypeKind::kInteger},
    {"int64", 8, DTypeKind::kInteger},       {"uint8", 1, DTypeKind::kInteger},
    {"uint16", 2, DTypeKind::kInteger},      {"uint32", 4, DTypeKind::kInteger},
    {"uint64", 8, DTypeKind::kInteger},      {"float16", 2, DTypeKind::kFloat},
    {"bfloat16", 2, DTypeKind::kFloat},      {"float32", 4, DTypeKind::kFloat},
    {"float64", 8, DTypeKind::kFloat},       {"complex64", 8, DTypeKind::kComplex},
    {"complex128", 16, DTypeKind::kComplex}, {"string", 4, DTypeKind::kText},
    {"bytes", 4, DTypeKind::kText},          {"json", 4, DTypeKind::kText},
};

const DTypeInfo& InfoOf(DType dtype) { return kDTypes[static_cast<int>(dtype) - 1]; }

bool IsWideUnsigned(DType dtype) { return dtype >= DType::kUint16 && dtype <= DType::kUint64; }

}  // namespace

absl::string_view DTypeName(DType dtype) { return InfoOf(dtype).name; }
DTypeKind KindOf(DType dtype) { return InfoOf(dtype).kind; }
size_t ItemSize(DType dtype) { return InfoOf(dtype).size; }

absl::StatusOr<DType> PromoteTypes(DType a, DType b) {
  if (a == b) return a;
  const auto [low, high] = std::minmax(a, b);
  const bool has_wide_unsigned = IsWideUnsigned(low) || IsWideUnsigned(high);
  if (IsText(high) || (has_wide_unsigned && KindOf(high) != DTypeKind::kFloat)) {
    return Error(Reason::kBadRequest, DTypeName(a), " and ", DTypeName(b), " have no common dtype");
  }
  if (high == DType::kUint8 && low != DType::kBool) return std::max(low, DType::kInt16);
  if (low == DType::kFloat16 && high == DType::kBfloat16) return DType::kFloat32;
  if (low == DType::kFloat64 && high == DType::kComplex64) return DType::kComplex128;
  return high;
}

}  // namespace replayring
