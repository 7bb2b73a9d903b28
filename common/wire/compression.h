#pragma once

// Tensors compressed record by record, so that any slice of them can be had without the rest.

#include <string>

#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"
#include "replayring/v1/tensor.pb.h"

namespace replayring {

// One element of bytes for each entry of the first dimension. `column` must not be text.
Tensor CompressRows(const Tensor& column, v1::Codec codec);

// Each element becomes a tensor of exactly this dtype and shape. Bad bytes are an error.
absl::StatusOr<Tensor> DecompressRows(const Tensor& packed, v1::Codec codec, DType dtype,
                                      const Shape& shape);

// The same for a column of one element of bytes a row, each of which may have any size.
Tensor CompressElements(const Tensor& column, v1::Codec codec);
absl::StatusOr<Tensor> DecompressElements(const Tensor& packed, v1::Codec codec);

// The same for one value. The second returns false unless `packed` expands to exactly `size` bytes.
void AppendCompressed(v1::Codec codec, absl::string_view plain, std::string& out);
bool Decompress(v1::Codec codec, absl::string_view packed, char* out, size_t size);

}  // namespace replayring
