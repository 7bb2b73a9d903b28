#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <type_traits>

#include "common/tensor/dtype.h"

namespace replayring {

// One number of any dtype but text, held without loss.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a number stands for itself.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : kind_(KindOf(DTypeOf<T>())), real_(value) {}
  Scalar(std::complex<double> value)
      : kind_(DTypeKind::kComplex), real_(value.real()), imaginary_(value.imag()) {}
  // NOLINTEND(google-explicit-constructor)

  // `element` need not be aligned.
  static Scalar Load(DType dtype, const char* element);
  // Converts as torch does: integers wrap around and floats round to the nearest.
  void Store(DType dtype, char* element) const;

  DTypeKind kind() const { return kind_; }
  long double real() const { return real_; }
  bool IsZero() const { return real_ == 0 && imaginary_ == 0; }

  // Whether Store would keep the value, apart from rounding it to a float.
  bool Fits(DType dtype) const;

  std::string ToString() const;

 private:
  DTypeKind kind_;
  // Its mantissa holds any 64-bit integer, on x86-64 and on 64-bit Arm Linux.
  long double real_;
  double imaginary_ = 0;
};

// Whether any of `count` elements is not zero.
bool AnyNonZero(DType dtype, const char* elements, size_t count);

}  // namespace replayring
