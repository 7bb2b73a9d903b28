#include "server/cli/elements.h"

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/tensor/scalar.h"
#include "server/cli/yaml.h"

namespace replayring {
namespace {

absl::Status DoesNotFit(DType dtype, const std::string& text) {
  return absl::InvalidArgumentError(absl::StrCat(DTypeName(dtype), " cannot hold ", Quote(text)));
}

// As the C library reads numbers: without 1_000's separators, or the dot of YAML's .nan and .inf.
std::string PlainDigits(const std::string& text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(text),
                             {{"_", ""}, {".nan", "nan"}, {".inf", "inf"}});
}

absl::StatusOr<Scalar> ParseInteger(DType dtype, const std::string& text) {
  const std::string digits = PlainDigits(text);
  char* end = nullptr;
  errno = 0;
  // A long double holds every 64-bit integer, and 1e6 is read too.
  const long double value = std::strtold(digits.c_str(), &end);
  if (digits.empty() || end != digits.data() + digits.size())
    return Expected("a whole number", text);
  if (errno == ERANGE || value != std::trunc(value) || value < -0x1p63L || value >= 0x1p64L)
    return DoesNotFit(dtype, text);
  return value < 0 ? Scalar(static_cast<int64_t>(value)) : Scalar(static_cast<uint64_t>(value));
}

// Such as 0.5, and for a complex dtype also 2j or 1-2j.
absl::StatusOr<Scalar> ParseFloat(DType dtype, const std::string& text) {
  const std::string digits = PlainDigits(text);
  const bool is_complex = KindOf(dtype) == DTypeKind::kComplex;
  const char* next = digits.c_str();
  bool is_in_range = true;
  const auto take = [&]() -> std::optional<double> {
    char* end = nullptr;
    errno = 0;
    const double value = std::strtod(next, &end);
    if (errno == ERANGE && (value == 0 || std::isinf(value))) is_in_range = false;
    return std::exchange(next, end) == end ? std::nullopt : std::optional(value);
  };
  std::optional<double> real = take();
  std::optional<double> imaginary = 0;
  if (real && is_complex && *next != 0) {
    imaginary = *next == '+' || *next == '-' ? take() : std::exchange(real, 0);
    if (*next == 'j') {
      ++next;
    } else {
      imaginary.reset();
    }
  }
  if (!real || !imaginary || next != digits.data() + digits.size())
    return Expected(is_complex ? "a number such as 0.5 or 1+2j" : "a number such as 0.5", text);
  if (!is_in_range) return DoesNotFit(dtype, text);
  return is_complex ? Scalar(std::complex(*real, *imaginary)) : Scalar(*real);
}

absl::StatusOr<Scalar> ParseNumber(DType dtype, const std::string& text) {
  if (KindOf(dtype) >= DTypeKind::kFloat) return ParseFloat(dtype, text);
  if (dtype != DType::kBool || text == "0" || text == "1") return ParseInteger(dtype, text);
  RR_ASSIGN_OR_RETURN(const bool value, ParseBool(text));
  return Scalar(value);
}

template <typename Float>
std::string ShortestText(long double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), static_cast<Float>(value)).ptr};
}

}  // namespace

absl::StatusOr<std::string> ParseElement(DType dtype, const std::string& text) {
  RR_ASSIGN_OR_RETURN(const Scalar value, ParseNumber(dtype, text));
  std::string element(ItemSize(dtype), 0);
  value.Store(dtype, element.data());
  const Scalar stored = Scalar::Load(dtype, element.data());
  // Not Fits: that would refuse 3.4028235e38, which is how the largest float32 is printed.
  const bool overflows = std::isinf(stored.real()) && !std::isinf(value.real());
  const bool fits = KindOf(dtype) == DTypeKind::kFloat ? !overflows : value.Fits(dtype);
  if (!fits || stored.IsZero() != value.IsZero()) return DoesNotFit(dtype, text);
  return element;
}

std::string WriteElement(DType dtype, const char* element) {
  if (KindOf(dtype) == DTypeKind::kComplex) {
    const DType part = dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
    const std::string imaginary = WriteElement(part, element + ItemSize(part));
    return absl::StrCat(WriteElement(part, element), imaginary[0] == '-' ? "" : "+", imaginary,
                        "j");
  }
  const Scalar value = Scalar::Load(dtype, element);
  if (dtype == DType::kBool) return value.IsZero() ? "false" : "true";
  if (KindOf(dtype) == DTypeKind::kInteger) return value.ToString();
  return dtype == DType::kFloat64 ? ShortestText<double>(value.real())
                                  : ShortestText<float>(value.real());
}

}  // namespace replayring
