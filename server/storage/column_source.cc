#include "server/storage/column_source.h"

#include <utility>

namespace replayring {

void DeferredCopies::Add(const Rope& source, size_t offset, size_t size, char* out) {
  if (size < kMinDeferredBytes) {
    source.CopyTo(offset, size, out);
  } else {
    copies_.push_back({&source, offset, size, out});
  }
}

void DeferredCopies::Run() {
  for (const Copy& copy : copies_) copy.source->CopyTo(copy.offset, copy.size, copy.out);
  copies_.clear();
}

ColumnSource::ColumnSource(Tensor tensor)
    : tensor_(std::move(tensor)),
      row_bytes_(NumElements(ReplaceLeading(tensor_.shape(), 1, {})) * ItemSize(tensor_.dtype())) {
  if (!IsText(tensor_.dtype())) return;
  const int64_t rows = tensor_.shape()[0];
  std::vector<uint32_t> lengths(row_bytes_ / sizeof(uint32_t));
  size_t offset = rows * row_bytes_;
  text_offsets_.reserve(rows + 1);
  text_offsets_.push_back(offset);
  for (int64_t row = 0; row < rows; ++row) {
    tensor_.bytes().CopyTo(row * row_bytes_, row_bytes_, reinterpret_cast<char*>(lengths.data()));
    for (const uint32_t length : lengths) offset += length;
    text_offsets_.push_back(offset);
  }
}

Rope ColumnSource::BytesOf(int64_t first, int64_t count) const {
  Rope bytes = tensor_.bytes().Slice(first * row_bytes_, count * row_bytes_);
  if (!text_offsets_.empty())
    bytes.Append(tensor_.bytes().Slice(text_offsets_[first], TextBytes(first, count)));
  return bytes;
}

void ColumnSource::CopyRows(int64_t first, int64_t count, char* out, DeferredCopies& copies) const {
  copies.Add(tensor_.bytes(), first * row_bytes_, count * row_bytes_, out);
  if (text_offsets_.empty()) return;
  copies.Add(tensor_.bytes(), text_offsets_[first], TextBytes(first), out + row_bytes_);
}

}  // namespace replayring
