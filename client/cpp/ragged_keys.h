#pragma once

// Ragged tensors in the records that a client sends and joins.

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "common/tensor/tensordict.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

// Of the type of `model`, which is text or ragged, with elements that such tensors have.
Tensor TextLike(const Tensor& model, std::span<const Bytes> elements, const Shape& shape);

bool IsRaggedKey(const v1::TableOptions& options, const Key& key);

// Makes the plain tensors under ragged keys ragged. All their records then have as many rows.
// Nothing if there is no such tensor.
absl::StatusOr<std::optional<TensorDict>> PackPlainLeaves(const TensorDict& records,
                                                          const v1::TableOptions& options);

}  // namespace replayring::client
