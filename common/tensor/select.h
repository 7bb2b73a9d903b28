#pragma once

#include "absl/status/statusor.h"
#include "common/tensor/scalar.h"
#include "common/tensor/tensor.h"

namespace replayring {

// torch.where for one leaf, as TensorDict::Where describes it.
absl::StatusOr<Tensor> Select(const Tensor& condition, const Tensor& if_true,
                              const Tensor& if_false);
absl::StatusOr<Tensor> Select(const Tensor& condition, const Tensor& if_true, Scalar if_false);

// `value` as a tensor with no dimensions, or an error if it is out of the dtype's range.
absl::StatusOr<Tensor> NumberAs(DType dtype, Scalar value);

}  // namespace replayring
