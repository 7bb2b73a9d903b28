#pragma once

#include <cstdint>
#include <span>

#include "common/tensor/tensor.h"
#include "server/storage/range.h"

namespace replayring {

// `column` has the rows of the slices, one after another. In the result each slice has `width`
// rows, and a shorter one repeats its last.
Tensor PadSlices(const Tensor& column, std::span<const Slice> slices, int64_t width);

}  // namespace replayring
