#include "common/tensor/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/base/errors.h"

namespace replayring {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

#if defined(__aarch64__)
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

template <typename T>
T Read(const char* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

template <typename T>
void Write(T value, char* element) {
  std::memcpy(element, &value, sizeof(T));
}

// The upper half of a float32, rounded to the nearest even.
uint16_t ToBfloat16(float value) {
  constexpr uint16_t kQuietNan = 0x7fc0;
  if (std::isnan(value)) return kQuietNan;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Two's complement, or 0 where the conversion would be undefined.
uint64_t ToIntegerBits(long double value) {
  if (value >= 0 && value < 0x1p64L) return static_cast<uint64_t>(value);
  if (value < 0 && value >= -0x1p63L) return static_cast<int64_t>(value);
  return 0;
}

long double LargestFloat(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 65504;
    case DType::kBfloat16:
      return 0x1.fep127L;
    case DType::kFloat32:
    case DType::kComplex64:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

}  // namespace

Scalar Scalar::Load(DType dtype, const char* element) {
  switch (dtype) {
    case DType::kBool:
      return *element != 0;
    case DType::kInt8:
      return Read<int8_t>(element);
    case DType::kInt16:
      return Read<int16_t>(element);
    case DType::kInt32:
      return Read<int32_t>(element);
    case DType::kInt64:
      return Read<int64_t>(element);
    case DType::kUint8:
      return Read<uint8_t>(element);
    case DType::kUint16:
      return Read<uint16_t>(element);
    case DType::kUint32:
      return Read<uint32_t>(element);
    case DType::kUint64:
      return Read<uint64_t>(element);
    case DType::kFloat16:
      return static_cast<float>(Read<Float16>(element));
    case DType::kBfloat16:
      return std::bit_cast<float>(uint32_t{Read<uint16_t>(element)} << 16);
    case DType::kFloat32:
      return Read<float>(element);
    case DType::kFloat64:
      return Read<double>(element);
    case DType::kComplex64:
      return std::complex<double>(Read<std::complex<float>>(element));
    default:
      RR_CHECK(dtype == DType::kComplex128);
      return Read<std::complex<double>>(element);
  }
}

void Scalar::Store(DType dtype, char* element) const {
  const auto single = static_cast<float>(real_);
  switch (dtype) {
    case DType::kBool:
      return Write(!IsZero(), element);
    case DType::kFloat16:
      return Write(static_cast<Float16>(single), element);
    case DType::kBfloat16:
      return Write(ToBfloat16(single), element);
    case DType::kFloat32:
      return Write(single, element);
    case DType::kFloat64:
      return Write(static_cast<double>(real_), element);
    case DType::kComplex64:
      return Write(std::complex<float>(single, static_cast<float>(imaginary_)), element);
    case DType::kComplex128:
      return Write(std::complex<double>(static_cast<double>(real_), imaginary_), element);
    default:
      RR_CHECK(KindOf(dtype) == DTypeKind::kInteger);
      const uint64_t bits = ToIntegerBits(real_);
      std::memcpy(element, &bits, ItemSize(dtype));
  }
}

bool Scalar::Fits(DType dtype) const {
  const DTypeKind kind = KindOf(dtype);
  if (kind == DTypeKind::kText || (imaginary_ != 0 && kind != DTypeKind::kComplex)) return false;
  if (kind >= DTypeKind::kFloat) {
    const auto in_range = [&](long double part) {
      return !std::isfinite(part) || std::abs(part) <= LargestFloat(dtype);
    };
    return in_range(real_) && in_range(imaginary_);
  }
  char element[sizeof(uint64_t)];
  Store(dtype, element);
  return Load(dtype, element).real_ == real_;
}

std::string Scalar::ToString() const {
  if (kind_ <= DTypeKind::kInteger) {
    return real_ < 0 ? absl::StrCat(static_cast<int64_t>(real_))
                     : absl::StrCat(static_cast<uint64_t>(real_));
  }
  const auto real = static_cast<double>(real_);
  return kind_ == DTypeKind::kComplex ? absl::StrCat("(", real, ", ", imaginary_, ")")
                                      : absl::StrCat(real);
}

bool AnyNonZero(DType dtype, const char* elements, size_t count) {
  const size_t size = ItemSize(dtype);
  if (KindOf(dtype) <= DTypeKind::kInteger) {
    return std::any_of(elements, elements + count * size, [](char byte) { return byte != 0; });
  }
  // Negative zero has a bit set.
  for (size_t i = 0; i < count; ++i) {
    if (!Scalar::Load(dtype, elements + i * size).IsZero()) return true;
  }
  return false;
}

}  // namespace replayring
