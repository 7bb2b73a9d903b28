#pragma once

// Tensors, TensorDicts and schemas to and from the messages of tensor.proto. Encoding appends to
// `data` and decoding points into it: neither copies a tensor's bytes.

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "common/tensor/tensordict.h"
#include "replayring/v1/tensor.pb.h"

namespace replayring {

Key DecodeKey(const v1::Key& key);
v1::Key EncodeKey(const Key& key);

void EncodeTensor(const Tensor& tensor, v1::Tensor& message, Rope& data);
absl::StatusOr<Tensor> DecodeTensor(const v1::Tensor& message, const Rope& data);

void EncodeTensorDict(const TensorDict& tensordict, v1::Layout& layout, Rope& data);
absl::StatusOr<TensorDict> DecodeTensorDict(const v1::Layout& layout, const Rope& data);

v1::Layout EncodeSchema(const Schema& schema);
absl::StatusOr<Schema> DecodeSchema(const v1::Layout& layout);

}  // namespace replayring
