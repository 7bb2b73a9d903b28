// TensorDict::Where: pairs the leaves, and leaves each pair to select.h.

#include <utility>

#include "common/tensor/select.h"
#include "common/tensor/tensordict.h"

namespace replayring {
namespace {

using Value = TensorDict::Value;

absl::Status SetLeaf(TensorDict& result, const Key& key, absl::StatusOr<Tensor> leaf) {
  if (!leaf.ok()) return WithContext(leaf.status(), "key " + KeyName(key));
  return result.Set(key, *std::move(leaf));
}

template <typename Other>
absl::StatusOr<TensorDict> SelectEach(const TensorDict& source, const Tensor& condition,
                                      const Other& other, bool other_is_text) {
  RR_ASSIGN_OR_RETURN(TensorDict result, source.Empty({.recurse = true}));
  for (const auto& [key, leaf] : source.Leaves()) {
    const bool kept = IsText(leaf.dtype()) && !other_is_text;
    RR_RETURN_IF_ERROR(SetLeaf(result, key, kept ? leaf : Select(condition, leaf, other)));
  }
  return result;
}

Tensor Negated(const Tensor& condition) {
  if (condition.dtype() != DType::kBool) return condition;  // Select refuses it.
  std::string flags(condition.bytes().Flatten().view());
  for (char& flag : flags) flag = static_cast<char>(flag == 0);
  return {DType::kBool, condition.shape(), Bytes::Own(std::move(flags))};
}

absl::StatusOr<Tensor> SelectOrPad(const Tensor& condition, const Tensor& leaf,
                                   const std::optional<Scalar>& pad) {
  if (!pad) return Error(Reason::kNotFound, "only one side has it, and there is no pad value");
  if (IsText(leaf.dtype())) return leaf;
  RR_ASSIGN_OR_RETURN(const Tensor number, NumberAs(leaf.dtype(), *pad));
  return Select(condition, leaf, number);
}

// Gives `result` the nodes and non-tensor data that only `other` has.
absl::Status MergeStructure(const TensorDict& source, const TensorDict& other, TensorDict& result) {
  absl::Status status;
  other.Visit([&](const Key& key, const Value& value) {
    const Value* own = source.Find(key);
    if (own != nullptr && own->index() != value.index()) {
      status.Update(Error(Reason::kBadRequest, "key ", KeyName(key),
                          " holds a different kind of entry on each side"));
    } else if (const auto* node = std::get_if<TensorDict>(&value); node && own == nullptr) {
      status.Update(result.Set(key, *node->Empty()));
    } else if (std::holds_alternative<NonTensor>(value) && own == nullptr) {
      status.Update(result.Set(key, value));
    }
  });
  return status;
}

}  // namespace

absl::StatusOr<TensorDict> TensorDict::Deliver(TensorDict result,
                                               const WhereOptions& options) const {
  if (options.out == nullptr) return result;
  TensorDict out = *options.out;
  if (options.update_batch_size && out.batch_size_ != batch_size_) {
    // Entries of another shape go, unless the result replaces them.
    if (TensorDict resized = out; resized.Resize(batch_size_).ok()) {
      out = std::move(resized);
    } else {
      RR_RETURN_IF_ERROR(out.CheckUnlocked());
      RR_ASSIGN_OR_RETURN(out, out.Empty({.batch_size = batch_size_}));
    }
  }
  RR_RETURN_IF_ERROR(WithContext(out.Update(result), "out"));
  *options.out = out;
  return out;
}

absl::StatusOr<TensorDict> TensorDict::Where(const Tensor& condition, Scalar other,
                                             const WhereOptions& options) const {
  RR_ASSIGN_OR_RETURN(TensorDict result, SelectEach(*this, condition, other, false));
  return Deliver(std::move(result), options);
}

absl::StatusOr<TensorDict> TensorDict::Where(const Tensor& condition, const Tensor& other,
                                             const WhereOptions& options) const {
  RR_ASSIGN_OR_RETURN(TensorDict result,
                      SelectEach(*this, condition, other, IsText(other.dtype())));
  return Deliver(std::move(result), options);
}

absl::StatusOr<TensorDict> TensorDict::Where(const Tensor& condition, const TensorDict& other,
                                             const WhereOptions& options) const {
  RR_ASSIGN_OR_RETURN(TensorDict result, Empty({.recurse = true}));
  RR_RETURN_IF_ERROR(MergeStructure(*this, other, result));
  for (const auto& [key, leaf] : Leaves()) {
    const Tensor* paired = other.FindTensor(key);
    RR_RETURN_IF_ERROR(SetLeaf(result, key,
                               paired != nullptr ? Select(condition, leaf, *paired)
                                                 : SelectOrPad(condition, leaf, options.pad)));
  }
  for (const auto& [key, leaf] : other.Leaves()) {
    if (Find(key) != nullptr) continue;
    RR_RETURN_IF_ERROR(SetLeaf(result, key, SelectOrPad(Negated(condition), leaf, options.pad)));
  }
  return Deliver(std::move(result), options);
}

}  // namespace replayring
