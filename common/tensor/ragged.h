// Tensors whose elements are themselves tensors, each with a first dimension of its own.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"

namespace replayring {

// The elements, of which there must be at least one and as many as `shape` needs, share a dtype and
// all dimensions but the first. Their bytes are not copied. One record's value has the shape {}.
absl::StatusOr<Tensor> PackRagged(std::span<const Tensor> elements, Shape shape);

// A ragged tensor taken apart.
struct Ragged {
  // `tensor.ragged()` must not be null.
  static Ragged Of(const Tensor& tensor);

  int64_t size() const { return std::ssize(offsets) - 1; }
  // An element, counted in row-major order.
  Tensor operator[](int64_t index) const {
    return values.Rows(offsets[index], offsets[index + 1] - offsets[index]);
  }

  // All elements, joined along their first dimension. It is contiguous.
  Tensor values;
  // Where each starts there, and where the last ends.
  std::vector<int64_t> offsets;
};

}  // namespace replayring
