#include "common/tensor/ragged.h"

#include "common/base/limits.h"

namespace replayring {

absl::StatusOr<Tensor> PackRagged(std::span<const Tensor> elements, Shape shape) {
  RR_RETURN_IF_ERROR(CheckShape(shape));
  if (elements.empty() || std::ssize(elements) != NumElements(shape)) {
    return Error(Reason::kBadRequest, "a ragged tensor of the shape ", ShapeName(shape),
                 " cannot be made of ", elements.size(), " elements");
  }
  std::optional<RaggedType> type;
  std::vector<uint32_t> lengths;
  Rope values;
  for (const Tensor& element : elements) {
    const std::string name = TypeName(element.dtype(), element.shape());
    if (element.shape().empty())
      return Error(Reason::kBadRequest, "a ragged value needs a first dimension, but is ", name);
    const RaggedType own{element.dtype(), ReplaceLeading(element.shape(), 1, {})};
    if (!type) type = own;
    if (own != *type) return Error(Reason::kBadRequest, name, " is no element of ", type->Name());
    if (element.bytes().size() > kMaxRecordBytes)
      return Error(Reason::kTooLarge, name, " has more than ", kMaxRecordBytes, " bytes");
    lengths.push_back(static_cast<uint32_t>(element.bytes().size()));
    values.Append(element.bytes());
  }
  Rope bytes = Tensor::Of<uint32_t>(lengths, {std::ssize(lengths)}).bytes();
  bytes.Append(values);
  return Tensor(DType::kBytes, std::move(shape), std::move(bytes)).AsRagged(*type);
}

Ragged Ragged::Of(const Tensor& tensor) {
  const RaggedType* type = tensor.ragged();
  RR_CHECK(type != nullptr);
  std::vector<uint32_t> lengths(tensor.num_elements());
  const size_t start = lengths.size() * sizeof(uint32_t);
  tensor.bytes().CopyTo(0, start, reinterpret_cast<char*>(lengths.data()));
  std::vector<int64_t> offsets = {0};
  for (const uint32_t length : lengths)
    offsets.push_back(offsets.back() + static_cast<int64_t>(length / type->row_bytes()));
  const Tensor values(type->dtype, ReplaceLeading(type->shape, 0, {offsets.back()}),
                      tensor.bytes().Slice(start, tensor.bytes().size() - start));
  return {values.Contiguous(), std::move(offsets)};
}

}  // namespace replayring
