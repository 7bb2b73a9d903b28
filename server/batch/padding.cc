#include "server/batch/padding.h"

#include <cstring>
#include <utility>
#include <vector>

namespace replayring {
namespace {

Tensor PadTexts(const Tensor& column, std::span<const Slice> slices, int64_t width, Shape shape) {
  const std::vector<Bytes> texts = column.texts();
  const int64_t per_row = column.num_elements() / column.shape()[0];
  std::vector<Bytes> padded;
  padded.reserve(NumElements(shape));
  auto next = texts.begin();
  for (const Slice& slice : slices) {
    const auto stop = next + slice.records.size() * per_row;
    padded.insert(padded.end(), std::exchange(next, stop), stop);
    for (int64_t row = slice.records.size(); row < width; ++row)
      padded.insert(padded.end(), stop - per_row, stop);
  }
  return Tensor::OfText(padded, std::move(shape), column.dtype());
}

Rope PadByCopying(const Rope& bytes, size_t row_bytes, std::span<const Slice> slices,
                  int64_t width) {
  Buffer buffer(slices.size() * width * row_bytes);
  char* out = buffer.data();
  size_t offset = 0;
  for (const Slice& slice : slices) {
    const size_t real = slice.records.size() * row_bytes;
    bytes.CopyTo(offset, real, out);
    for (size_t at = real; at < width * row_bytes; at += row_bytes) {
      std::memcpy(out + at, out + real - row_bytes, row_bytes);
    }
    offset += real;
    out += width * row_bytes;
  }
  return std::move(buffer).Freeze();
}

Rope PadBySharing(const Rope& bytes, size_t row_bytes, std::span<const Slice> slices,
                  int64_t width) {
  Rope padded;
  size_t offset = 0;
  for (const Slice& slice : slices) {
    const size_t real = slice.records.size() * row_bytes;
    padded.Append(bytes.Slice(offset, real));
    offset += real;
    padded.Append(
        bytes.Slice(offset - row_bytes, row_bytes).Repeated(width - slice.records.size()));
  }
  return padded;
}

}  // namespace

Tensor PadSlices(const Tensor& column, std::span<const Slice> slices, int64_t width) {
  const int64_t rows = std::ssize(slices) * width;
  if (rows == column.shape()[0]) return column;
  Shape shape = ReplaceLeading(column.shape(), 1, {rows});
  if (IsText(column.dtype())) return PadTexts(column, slices, width, std::move(shape));
  const size_t row_bytes = column.bytes().size() / column.shape()[0];
  const auto pad = width * row_bytes < kMinSharedBytes ? PadByCopying : PadBySharing;
  return {column.dtype(), std::move(shape), pad(column.bytes(), row_bytes, slices, width)};
}

}  // namespace replayring
