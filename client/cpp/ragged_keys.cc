#include "client/cpp/ragged_keys.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/tensor/ragged.h"
#include "common/wire/codec.h"

namespace replayring::client {
namespace {

absl::StatusOr<Tensor> PackEvenly(const Tensor& plain, const Shape& leading) {
  const Shape own = ReplaceLeading(plain.shape(), leading.size(), {});
  if (IsText(plain.dtype()) || own.empty()) {
    return Error(Reason::kSchemaMismatch,
                 "it is ragged, so each record needs numbers with a dimension, but got ",
                 TypeName(plain.dtype(), plain.shape()));
  }
  const int64_t records = NumElements(leading);
  if (records == 0) {
    return Tensor(DType::kBytes, leading, {}).AsRagged({plain.dtype(), ReplaceLeading(own, 1, {})});
  }
  const Tensor flat = plain.Reshape(ReplaceLeading(own, 0, {records}));
  std::vector<Tensor> elements;
  elements.reserve(records);
  for (int64_t i = 0; i < records; ++i) elements.push_back(flat.Rows(i, 1).Reshape(own));
  return PackRagged(elements, leading);
}

}  // namespace

Tensor TextLike(const Tensor& model, std::span<const Bytes> elements, const Shape& shape) {
  Tensor text = Tensor::OfText(elements, shape, model.dtype());
  if (model.ragged() == nullptr) return text;
  absl::StatusOr<Tensor> ragged = text.AsRagged(*model.ragged());
  RR_CHECK(ragged.ok());
  return *std::move(ragged);
}

bool IsRaggedKey(const v1::TableOptions& options, const Key& key) {
  return std::ranges::any_of(options.ragged(), [&](const v1::Key& listed) {
    return std::ranges::equal(listed.path(), key);
  });
}

absl::StatusOr<std::optional<TensorDict>> PackPlainLeaves(const TensorDict& records,
                                                          const v1::TableOptions& options) {
  std::optional<TensorDict> packed;
  for (const v1::Key& listed : options.ragged()) {
    const Key key = DecodeKey(listed);
    const Tensor* leaf = records.FindTensor(key);
    if (leaf == nullptr || leaf->ragged() != nullptr) continue;
    absl::StatusOr<Tensor> ragged = PackEvenly(*leaf, records.batch_size());
    RR_RETURN_IF_ERROR(WithContext(ragged.status(), "key " + KeyName(key)));
    if (!packed) packed = records;
    RR_RETURN_IF_ERROR(packed->Set(key, *std::move(ragged)));
  }
  return packed;
}

}  // namespace replayring::client
