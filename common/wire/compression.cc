#include "common/wire/compression.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "common/base/limits.h"

namespace replayring {
namespace {

// Higher ones cost much time and gain little on a single frame.
constexpr int kZstdLevel = 1;

size_t Bound(v1::Codec codec, size_t size) {
  return codec == v1::CODEC_LZ4 ? LZ4_compressBound(static_cast<int>(size))
                                : ZSTD_compressBound(size);
}

size_t Compress(v1::Codec codec, absl::string_view plain, char* out, size_t room) {
  if (codec == v1::CODEC_LZ4) {
    return LZ4_compress_default(plain.data(), out, static_cast<int>(plain.size()),
                                static_cast<int>(room));
  }
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                                ZSTD_freeCCtx);
  return ZSTD_compressCCtx(context.get(), out, room, plain.data(), plain.size(), kZstdLevel);
}

}  // namespace

void AppendCompressed(v1::Codec codec, absl::string_view plain, std::string& out) {
  const size_t start = out.size();
  const size_t room = Bound(codec, plain.size());
  out.resize(start + room);
  const size_t size = Compress(codec, plain, &out[start], room);
  RR_CHECK(size > 0 && size <= room);
  out.resize(start + size);
}

bool Decompress(v1::Codec codec, absl::string_view packed, char* out, size_t size) {
  if (codec == v1::CODEC_LZ4) {
    return std::cmp_equal(LZ4_decompress_safe(packed.data(), out, static_cast<int>(packed.size()),
                                              static_cast<int>(size)),
                          size);
  }
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                ZSTD_freeDCtx);
  return codec == v1::CODEC_ZSTD &&
         ZSTD_decompressDCtx(context.get(), out, size, packed.data(), packed.size()) == size;
}

Tensor CompressRows(const Tensor& column, v1::Codec codec) {
  const int64_t rows = column.shape()[0];
  const size_t row_bytes = rows == 0 ? 0 : column.bytes().size() / rows;
  std::string packed(rows * sizeof(uint32_t), 0);
  for (int64_t row = 0; row < rows; ++row) {
    const size_t start = packed.size();
    AppendCompressed(codec, column.bytes().Slice(row * row_bytes, row_bytes).Flatten().view(),
                     packed);
    const auto length = static_cast<uint32_t>(packed.size() - start);
    std::memcpy(&packed[row * sizeof(length)], &length, sizeof(length));
  }
  return {DType::kBytes, {rows}, Bytes::Own(std::move(packed))};
}

absl::StatusOr<Tensor> DecompressRows(const Tensor& packed, v1::Codec codec, DType dtype,
                                      const Shape& shape) {
  const Shape whole = ReplaceLeading(shape, 0, packed.shape());
  RR_RETURN_IF_ERROR(CheckShape(whole));
  if (packed.dtype() != DType::kBytes || IsText(dtype)) {
    return Error(Reason::kBadRequest, "only numbers are compressed, and only into bytes");
  }
  const size_t size = NumElements(whole) * ItemSize(dtype);
  RR_RETURN_IF_ERROR(CheckBatchBytes("the decompressed tensor", size));
  if (size == 0) return Tensor(dtype, whole, {});
  const size_t row_bytes = size / packed.num_elements();
  Buffer plain(size);
  for (char* out = plain.data(); const Bytes& row : packed.texts()) {
    if (!Decompress(codec, row.view(), out, row_bytes))
      return absl::DataLossError("a compressed record is damaged");
    out += row_bytes;
  }
  return Tensor(dtype, whole, std::move(plain).Freeze());
}

// Each has its plain size in front, unless it is empty.
Tensor CompressElements(const Tensor& column, v1::Codec codec) {
  std::vector<std::string> packed;
  for (const Bytes& element : column.texts()) {
    std::string& out = packed.emplace_back();
    if (element.size == 0) continue;
    const auto size = static_cast<uint32_t>(element.size);
    AppendCompressed(codec, element.view(),
                     out.append(reinterpret_cast<const char*>(&size), sizeof(size)));
  }
  return Tensor::OfText(packed, column.shape(), DType::kBytes);
}

absl::StatusOr<Tensor> DecompressElements(const Tensor& packed, v1::Codec codec) {
  const std::vector<Bytes> elements = packed.texts();
  std::vector<uint32_t> sizes(elements.size());
  const size_t start = std::span(sizes).size_bytes();
  size_t total = start;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (elements[i].size >= sizeof(uint32_t))
      std::memcpy(&sizes[i], elements[i].data, sizeof(uint32_t));
    total += sizes[i];
  }
  RR_RETURN_IF_ERROR(CheckBatchBytes("the decompressed tensor", total));
  Buffer plain(total);
  char* out = std::copy_n(reinterpret_cast<const char*>(sizes.data()), start, plain.data());
  for (size_t i = 0; i < elements.size(); out += sizes[i++]) {
    if (sizes[i] > 0 &&
        !Decompress(codec, elements[i].view().substr(sizeof(uint32_t)), out, sizes[i]))
      return absl::DataLossError("a compressed record is damaged");
  }
  return Tensor(DType::kBytes, packed.shape(), std::move(plain).Freeze());
}

}  // namespace replayring
