#pragma once

#include <numeric>
#include <vector>

#include "common/tensor/tensordict.h"
#include "tests/support/checks.h"

namespace replayring::client {

inline std::vector<int64_t> Count(int64_t first, int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline TensorDict Records(int64_t first, const Shape& shape, int64_t filler_bytes = 0) {
  TensorDict records(shape);
  Ok(records.Set({"value"}, Tensor::Of<int64_t>(Count(first, NumElements(shape)), shape)));
  Ok(records.Set({"filler"},
                 Tensor::Full(DType::kUint8, ReplaceLeading({filler_bytes}, 0, shape), 7)));
  Ok(records.Set({"next", "done"}, Tensor::Full(DType::kBool, shape, false)));
  return records;
}

inline std::vector<int64_t> ValuesOf(const TensorDict& records) {
  return Values<int64_t>(records.At({"value"}));
}

}  // namespace replayring::client
