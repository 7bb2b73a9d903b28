#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "common/base/errors.h"
#include "common/base/rope.h"
#include "common/tensor/dtype.h"
#include "common/tensor/scalar.h"

namespace replayring {

using Shape = absl::InlinedVector<int64_t, 5>;

// "[3, 4]"
std::string ShapeName(const Shape& shape);
// "float32[3, 4]"
std::string TypeName(DType dtype, const Shape& shape);

// The shape must have passed CheckShape.
int64_t NumElements(const Shape& shape);
// Refuses negative sizes, and shapes whose byte count could overflow.
absl::Status CheckShape(const Shape& shape);

bool StartsWith(const Shape& shape, const Shape& prefix);
// `shape` with its first `count` dimensions replaced by `leading`.
Shape ReplaceLeading(const Shape& shape, size_t count, Shape leading);

// What each element of a ragged tensor is: any number of rows of this dtype and shape.
struct RaggedType {
  size_t row_bytes() const { return NumElements(shape) * ItemSize(dtype); }
  // "ragged float32[*, 4]"
  std::string Name() const;
  absl::Status Check() const;

  DType dtype;
  Shape shape;

  bool operator==(const RaggedType&) const = default;
};

// An array in row-major order that never changes. Copies share their bytes, so they are cheap and
// may be used from any thread. Text is laid out as tensor.proto describes.
class Tensor {
 public:
  // Checks that the bytes are as many as the dtype and shape need.
  static absl::StatusOr<Tensor> Create(DType dtype, Shape shape, Rope bytes);
  // The same for bytes that are known to be right; it aborts otherwise.
  Tensor(DType dtype, Shape shape, Rope bytes);

  // Copies `values`, which must be as many as the shape needs.
  template <typename T>
  static Tensor Of(std::span<const T> values, Shape shape) {
    return {DTypeOf<T>(), std::move(shape), Borrowed(values).Copy()};
  }
  template <typename T>
  static Tensor Of(std::initializer_list<T> values) {
    return Of<T>(std::span(values.begin(), values.size()), {std::ssize(values)});
  }
  // Points at `values`, which must outlive the tensor and its copies.
  template <typename T>
  static Tensor Borrow(std::span<const T> values, Shape shape) {
    return {DTypeOf<T>(), std::move(shape), Borrowed(values)};
  }
  static Tensor OfText(const std::vector<std::string>& values, const Shape& shape,
                       DType dtype = DType::kString);
  static Tensor OfText(std::span<const Bytes> values, Shape shape, DType dtype);
  static Tensor Full(DType dtype, Shape shape, Scalar value);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t num_elements() const { return NumElements(shape_); }
  const Rope& bytes() const { return bytes_; }

  // Null unless it is ragged. It is then of bytes, and ragged.h has more.
  const RaggedType* ragged() const { return ragged_.get(); }
  std::optional<RaggedType> ragged_type() const {
    return ragged_ ? std::optional(*ragged_) : std::nullopt;
  }
  // The same bytes as a ragged tensor. It refuses elements that are not whole rows.
  absl::StatusOr<Tensor> AsRagged(const RaggedType& type) const;

  // The same tensor in one aligned piece, copied only if need be.
  Tensor Contiguous() const;

  // The tensor must be contiguous, as the client's are by default, and of T's dtype.
  template <typename T>
  std::span<const T> values() const {
    RR_CHECK(dtype_ == DTypeOf<T>() && bytes_.pieces().size() <= 1);
    if (bytes_.size() == 0) return {};
    return {reinterpret_cast<const T*>(bytes_.pieces()[0].data), bytes_.size() / sizeof(T)};
  }
  // The elements of a text tensor.
  std::vector<Bytes> texts() const;

  // The new shape must have as many elements.
  Tensor Reshape(Shape shape) const& { return Tensor(*this).Reshape(std::move(shape)); }
  Tensor Reshape(Shape shape) &&;
  // `count` entries of the first dimension from `first`, which must exist.
  Tensor Rows(int64_t first, int64_t count) const;
  // With a new first dimension, along which it stands `count` times.
  Tensor Repeat(int64_t count) const;
  // Neither dtype may be text, unless they are the same.
  Tensor Cast(DType dtype) const;

  // Bit for bit.
  bool operator==(const Tensor& other) const;

 private:
  template <typename T>
  static Rope Borrowed(std::span<const T> values) {
    return Bytes{nullptr, reinterpret_cast<const char*>(values.data()), values.size_bytes()};
  }

  // Of this one's type.
  Tensor With(Shape shape, Rope bytes) const;

  DType dtype_;
  Shape shape_;
  Rope bytes_;
  std::shared_ptr<const RaggedType> ragged_;
};

// The bytes that `count` elements take at the start of `bytes`, or an error if it is too short.
absl::StatusOr<size_t> MeasureElements(DType dtype, int64_t count, const Rope& bytes);

}  // namespace replayring
