#include "common/tensor/select.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

namespace replayring {
namespace {

// The dtype when `weak` is a number, or a tensor with no dimensions beside one that has some. It
// then counts only if it is of a higher kind.
absl::StatusOr<DType> PromoteWeak(DType strong, DType weak) {
  if (KindOf(weak) <= KindOf(strong)) return strong;
  if (KindOf(strong) == DTypeKind::kFloat) {
    return strong == DType::kFloat64 ? DType::kComplex128 : DType::kComplex64;
  }
  if (KindOf(weak) == DTypeKind::kComplex) return weak;
  return PromoteTypes(strong, weak);
}

absl::StatusOr<DType> ResultType(const Tensor& a, const Tensor& b) {
  if (IsText(a.dtype()) || IsText(b.dtype()) || a.shape().empty() == b.shape().empty()) {
    return PromoteTypes(a.dtype(), b.dtype());
  }
  return b.shape().empty() ? PromoteWeak(a.dtype(), b.dtype()) : PromoteWeak(b.dtype(), a.dtype());
}

DType DefaultDType(DTypeKind kind) {
  constexpr DType kDefaults[] = {DType::kBool, DType::kInt64, DType::kFloat32, DType::kComplex64};
  return kDefaults[static_cast<int>(kind)];
}

Shape PadLeft(const Shape& shape, size_t rank) {
  return ReplaceLeading(shape, 0, Shape(rank - shape.size(), 1));
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape result = PadLeft(a, rank);
  const Shape other = PadLeft(b, rank);
  for (size_t i = 0; i < rank; ++i) {
    if (result[i] == 1) result[i] = other[i];
    if (other[i] != 1 && other[i] != result[i]) {
      return Error(Reason::kBadRequest, "shapes ", ShapeName(a), " and ", ShapeName(b),
                   " do not broadcast");
    }
  }
  RR_RETURN_IF_ERROR(CheckShape(result));
  return result;
}

// The condition's shape with ones appended up to the leaf's rank.
absl::StatusOr<Shape> AlignCondition(const Tensor& condition, const Shape& leaf) {
  Shape aligned = condition.shape();
  bool fits = aligned.size() <= leaf.size();
  for (size_t i = 0; fits && i < aligned.size(); ++i) {
    fits = aligned[i] == leaf[i] || aligned[i] == 1;
  }
  if (!fits) {
    return Error(Reason::kBadRequest, "a mask of shape ", ShapeName(aligned),
                 " does not match the leading dimensions of ", ShapeName(leaf));
  }
  aligned.resize(leaf.size(), 1);
  return aligned;
}

// Walks a result in rows: the longest runs over which the condition is constant and each side is
// either contiguous or one repeated element. A mask over the batch makes a row a whole record.
class RowWalk {
 public:
  // The operands' shapes are the condition's, then the two sides'.
  RowWalk(const Shape& result, const std::array<Shape, 3>& operands) : outer_(result) {
    std::array<Shape, 3> shapes;
    for (int i = 0; i < 3; ++i) shapes[i] = PadLeft(operands[i], result.size());
    std::array<int64_t, 3> inner = {1, 1, 1};
    while (!outer_.empty()) {
      const size_t dim = outer_.size() - 1;
      const auto stays_simple = [&](int i) {
        const int64_t count = inner[i] * shapes[i][dim];
        return count == 1 || count == row_size_ * result[dim];
      };
      if (shapes[0][dim] != 1 || !stays_simple(1) || !stays_simple(2)) break;
      for (int i = 0; i < 3; ++i) inner[i] *= shapes[i][dim];
      row_size_ *= result[dim];
      outer_.pop_back();
    }
    for (int i = 0; i < 3; ++i) {
      repeats_[i] = inner[i] != row_size_;
      strides_[i].resize(outer_.size());
      for (size_t dim = outer_.size(); dim-- > 0;) {
        strides_[i][dim] = shapes[i][dim] == 1 ? 0 : inner[i];
        inner[i] *= shapes[i][dim];
      }
    }
  }

  int64_t row_size() const { return row_size_; }

  // Calls take(side, first element, whether it repeats) for each row; side 0 is the true one.
  template <typename Take>
  void Run(const char* condition, Take take) const {
    if (row_size_ == 0) return;
    Shape index(outer_.size(), 0);
    std::array<int64_t, 3> at = {0, 0, 0};
    for (int64_t rows = NumElements(outer_); rows > 0; --rows) {
      const int chosen = condition[at[0]] != 0 ? 1 : 2;
      take(chosen - 1, at[chosen], repeats_[chosen]);
      for (size_t dim = outer_.size(); dim-- > 0;) {
        const bool wraps = ++index[dim] == outer_[dim];
        for (int i = 0; i < 3; ++i) at[i] += strides_[i][dim] * (wraps ? 1 - outer_[dim] : 1);
        if (!wraps) break;
        index[dim] = 0;
      }
    }
  }

 private:
  Shape outer_;
  int64_t row_size_ = 1;
  std::array<Shape, 3> strides_;
  std::array<bool, 3> repeats_{};
};

Tensor SelectText(const RowWalk& walk, const char* condition, const std::array<Tensor, 2>& sides,
                  Shape shape) {
  const std::array<std::vector<Bytes>, 2> texts = {sides[0].texts(), sides[1].texts()};
  std::vector<Bytes> chosen;
  walk.Run(condition, [&](int side, int64_t first, bool repeats) {
    for (int64_t i = 0; i < walk.row_size(); ++i) {
      chosen.push_back(texts[side][first + (repeats ? 0 : i)]);
    }
  });
  return Tensor::OfText(chosen, std::move(shape), sides[0].dtype()).Contiguous();
}

Tensor SelectNumbers(const RowWalk& walk, const char* condition, const std::array<Tensor, 2>& sides,
                     Shape shape) {
  const size_t item = ItemSize(sides[0].dtype());
  const size_t row_bytes = walk.row_size() * item;
  Buffer buffer(NumElements(shape) * item);
  char* out = buffer.data();
  walk.Run(condition, [&](int side, int64_t first, bool repeats) {
    size_t filled = repeats ? item : row_bytes;
    sides[side].bytes().CopyTo(first * item, filled, out);
    for (; filled < row_bytes; filled *= 2) {
      std::memcpy(out + filled, out, std::min(filled, row_bytes - filled));
    }
    out += row_bytes;
  });
  return {sides[0].dtype(), std::move(shape), std::move(buffer).Freeze()};
}

absl::StatusOr<Tensor> SelectAs(DType dtype, const Tensor& condition, const Tensor& if_true,
                                const Tensor& if_false) {
  if (condition.dtype() != DType::kBool) {
    return Error(Reason::kBadRequest, "a mask must be bool, not ", DTypeName(condition.dtype()));
  }
  RR_ASSIGN_OR_RETURN(const Shape aligned, AlignCondition(condition, if_true.shape()));
  RR_ASSIGN_OR_RETURN(Shape shape, Broadcast(if_true.shape(), if_false.shape()));
  const RowWalk walk(shape, {aligned, if_true.shape(), if_false.shape()});
  const Bytes mask = condition.bytes().Flatten();
  const std::array<Tensor, 2> sides = {if_true.Cast(dtype), if_false.Cast(dtype)};
  return (IsText(dtype) ? SelectText : SelectNumbers)(walk, mask.data, sides, std::move(shape));
}

}  // namespace

absl::StatusOr<Tensor> NumberAs(DType dtype, Scalar value) {
  // torch lets a negative number wrap into an unsigned dtype, drops a fraction, takes any
  // number for a bool, and lets a 16-bit float overflow.
  Scalar checked = value;
  if (KindOf(dtype) == DTypeKind::kInteger && value.kind() != DTypeKind::kComplex) {
    const bool is_unsigned = dtype >= DType::kUint8;
    if (value.kind() == DTypeKind::kFloat) checked = std::trunc(static_cast<double>(value.real()));
    if (is_unsigned && value.kind() == DTypeKind::kInteger && value.real() < 0) {
      checked = static_cast<uint64_t>(-value.real());
    }
  }
  const bool is_half = dtype == DType::kFloat16 || dtype == DType::kBfloat16;
  const bool takes_any = dtype == DType::kBool || (is_half && value.kind() != DTypeKind::kComplex);
  if (!takes_any && !checked.Fits(dtype)) {
    return Error(Reason::kBadRequest, value.ToString(), " does not fit ", DTypeName(dtype));
  }
  return Tensor::Full(dtype, {}, value);
}

absl::StatusOr<Tensor> Select(const Tensor& condition, const Tensor& if_true,
                              const Tensor& if_false) {
  RR_ASSIGN_OR_RETURN(const DType dtype, ResultType(if_true, if_false));
  return SelectAs(dtype, condition, if_true, if_false);
}

absl::StatusOr<Tensor> Select(const Tensor& condition, const Tensor& if_true, Scalar if_false) {
  RR_ASSIGN_OR_RETURN(const DType dtype,
                      PromoteWeak(if_true.dtype(), DefaultDType(if_false.kind())));
  RR_ASSIGN_OR_RETURN(const Tensor number, NumberAs(dtype, if_false));
  return SelectAs(dtype, condition, if_true, number);
}

}  // namespace replayring
