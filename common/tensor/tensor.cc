#include "common/tensor/tensor.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/limits.h"

namespace replayring {
namespace {

std::vector<uint32_t> ReadLengths(const Rope& bytes, int64_t count) {
  std::vector<uint32_t> lengths(count);
  bytes.CopyTo(0, count * sizeof(uint32_t), reinterpret_cast<char*>(lengths.data()));
  return lengths;
}

}  // namespace

std::string ShapeName(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string TypeName(DType dtype, const Shape& shape) {
  return absl::StrCat(DTypeName(dtype), ShapeName(shape));
}

int64_t NumElements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

absl::Status CheckShape(const Shape& shape) {
  // A zero must not hide sizes whose product overflows in a part of the shape.
  constexpr int64_t kMaxExtent = int64_t{1} << 56;
  int64_t extent = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      return Error(Reason::kBadRequest, "shape ", ShapeName(shape), " has a negative size");
    }
    if (size > kMaxExtent / extent) {
      return Error(Reason::kTooLarge, "shape ", ShapeName(shape), " has too many elements");
    }
    extent *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

bool StartsWith(const Shape& shape, const Shape& prefix) {
  return shape.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), shape.begin());
}

Shape ReplaceLeading(const Shape& shape, size_t count, Shape leading) {
  leading.insert(leading.end(), shape.begin() + count, shape.end());
  return leading;
}

absl::StatusOr<size_t> MeasureElements(DType dtype, int64_t count, const Rope& bytes) {
  size_t size = count * ItemSize(dtype);
  if (IsText(dtype) && size <= bytes.size()) {
    for (const uint32_t length : ReadLengths(bytes, count)) size += length;
  }
  if (size > bytes.size()) {
    return Error(Reason::kBadRequest, count, " elements of ", DTypeName(dtype), " need ", size,
                 " bytes, but there are ", bytes.size());
  }
  return size;
}

absl::StatusOr<Tensor> Tensor::Create(DType dtype, Shape shape, Rope bytes) {
  RR_RETURN_IF_ERROR(CheckShape(shape));
  RR_ASSIGN_OR_RETURN(const size_t size, MeasureElements(dtype, NumElements(shape), bytes));
  if (size != bytes.size()) {
    return Error(Reason::kBadRequest, TypeName(dtype, shape), " needs ", size,
                 " bytes, but there are ", bytes.size());
  }
  return Tensor(dtype, std::move(shape), std::move(bytes));
}

Tensor::Tensor(DType dtype, Shape shape, Rope bytes)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  const size_t fixed = num_elements() * ItemSize(dtype_);
  RR_CHECK(IsText(dtype_) ? bytes_.size() >= fixed : bytes_.size() == fixed);
}

Tensor Tensor::OfText(const std::vector<std::string>& values, const Shape& shape, DType dtype) {
  std::vector<Bytes> views;
  views.reserve(values.size());
  for (const std::string& value : values) views.push_back({nullptr, value.data(), value.size()});
  return {dtype, shape, OfText(views, shape, dtype).bytes_.Copy()};
}

Tensor Tensor::OfText(std::span<const Bytes> values, Shape shape, DType dtype) {
  RR_CHECK(IsText(dtype) && std::ssize(values) == NumElements(shape));
  std::vector<uint32_t> lengths;
  lengths.reserve(values.size());
  for (const Bytes& value : values) lengths.push_back(static_cast<uint32_t>(value.size));
  Rope bytes = Borrowed<uint32_t>(lengths).Copy();
  for (const Bytes& value : values) bytes.Append(value);
  return {dtype, std::move(shape), std::move(bytes)};
}

Tensor Tensor::Full(DType dtype, Shape shape, Scalar value) {
  const size_t item = ItemSize(dtype);
  const size_t size = NumElements(shape) * item;
  Buffer buffer(size);
  if (size > 0) value.Store(dtype, buffer.data());
  for (size_t filled = item; filled < size; filled *= 2) {
    std::memcpy(buffer.data() + filled, buffer.data(), std::min(filled, size - filled));
  }
  return {dtype, std::move(shape), std::move(buffer).Freeze()};
}

std::string RaggedType::Name() const {
  return absl::StrCat("ragged ", DTypeName(dtype), "[*", shape.empty() ? "" : ", ",
                      absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<Tensor> Tensor::AsRagged(const RaggedType& type) const {
  RR_RETURN_IF_ERROR(type.Check());
  if (dtype_ != DType::kBytes) {
    return Error(Reason::kBadRequest, "a ragged tensor is laid out as bytes, not as ",
                 DTypeName(dtype_));
  }
  const size_t row_bytes = type.row_bytes();
  for (const uint32_t length : ReadLengths(bytes_, num_elements())) {
    if (length % row_bytes == 0) continue;
    return Error(Reason::kBadRequest, "an element of ", type.Name(), " has ", length,
                 " bytes, which are not whole rows of ", row_bytes);
  }
  Tensor ragged = *this;
  ragged.ragged_ = std::make_shared<const RaggedType>(type);
  return ragged;
}

absl::Status RaggedType::Check() const {
  RR_RETURN_IF_ERROR(CheckShape(shape));
  if (!IsText(dtype) && row_bytes() > 0 && shape.size() < kMaxRank) return absl::OkStatus();
  return Error(Reason::kBadRequest, "there is no ", Name(),
               ": its rows must be numbers, at least one each, in at most ", kMaxRank - 1,
               " dimensions");
}

Tensor Tensor::With(Shape shape, Rope bytes) const {
  Tensor tensor(dtype_, std::move(shape), std::move(bytes));
  tensor.ragged_ = ragged_;
  return tensor;
}

Tensor Tensor::Contiguous() const { return With(shape_, bytes_.Flatten(ItemSize(dtype_))); }

std::vector<Bytes> Tensor::texts() const {
  RR_CHECK(IsText(dtype_));
  const std::vector<uint32_t> lengths = ReadLengths(bytes_, num_elements());
  const Bytes flat = bytes_.Flatten();
  const char* next = flat.data + lengths.size() * sizeof(uint32_t);
  std::vector<Bytes> texts;
  texts.reserve(lengths.size());
  for (const uint32_t length : lengths) {
    texts.push_back({flat.owner, next, length});
    next += length;
  }
  return texts;
}

Tensor Tensor::Reshape(Shape shape) && {
  RR_CHECK(NumElements(shape) == num_elements());
  return With(std::move(shape), std::move(bytes_));
}

Tensor Tensor::Rows(int64_t first, int64_t count) const {
  RR_CHECK(!shape_.empty() && first >= 0 && count >= 0 && first + count <= shape_[0]);
  if (count == shape_[0]) return *this;
  const int64_t per_row = num_elements() / shape_[0];
  Shape shape = ReplaceLeading(shape_, 1, {count});
  if (IsText(dtype_)) {
    const std::vector<Bytes> all = texts();
    return With(
        shape,
        OfText(std::span(all).subspan(first * per_row, count * per_row), shape, dtype_).bytes_);
  }
  const size_t row_bytes = per_row * ItemSize(dtype_);
  return {dtype_, std::move(shape), bytes_.Slice(first * row_bytes, count * row_bytes)};
}

Tensor Tensor::Repeat(int64_t count) const {
  const size_t before_texts = num_elements() * ItemSize(dtype_);
  Rope bytes = bytes_.Slice(0, before_texts).Repeated(count);
  bytes.Append(bytes_.Slice(before_texts, bytes_.size() - before_texts).Repeated(count));
  return With(ReplaceLeading(shape_, 0, {count}), std::move(bytes));
}

Tensor Tensor::Cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  const Bytes source = bytes_.Flatten();
  const int64_t count = num_elements();
  const size_t from_size = ItemSize(dtype_);
  const size_t to_size = ItemSize(dtype);
  Buffer buffer(count * to_size);
  for (int64_t i = 0; i < count; ++i) {
    Scalar::Load(dtype_, source.data + i * from_size).Store(dtype, buffer.data() + i * to_size);
  }
  return {dtype, shape_, std::move(buffer).Freeze()};
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && ragged_type() == other.ragged_type() && shape_ == other.shape_ &&
         bytes_.Flatten().view() == other.bytes_.Flatten().view();
}

}  // namespace replayring
