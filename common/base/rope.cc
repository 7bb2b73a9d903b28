#include "common/base/rope.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "common/base/errors.h"
#include "common/base/metered.h"
#include "common/base/scattered_copier.h"

namespace replayring {

Bytes Bytes::Own(std::string contents) {
  Metered metered(Metered::Kind::kBuffer, contents.capacity());
  auto owner =
      std::make_shared<std::pair<std::string, Metered>>(std::move(contents), std::move(metered));
  return {owner, owner->first.data(), owner->first.size()};
}

Buffer::Buffer(size_t size)
    : memory_(new char[size], [metered = Metered(Metered::Kind::kBuffer, size)](
                                  const char* memory) { delete[] memory; }),
      size_(size) {}

Bytes Buffer::Freeze() && {
  const char* data = memory_.get();
  return {std::move(memory_), data, size_};
}

void Rope::Reserve(size_t pieces) {
  pieces_.reserve(pieces);
  ends_.reserve(pieces);
}

void Rope::Append(Bytes bytes) {
  if (bytes.size == 0) return;
  ends_.push_back(size() + bytes.size);
  pieces_.push_back(std::move(bytes));
}

void Rope::Append(const Rope& rope) {
  if (const size_t needed = pieces_.size() + rope.pieces_.size(); needed > pieces_.capacity()) {
    Reserve(std::max(needed, 2 * pieces_.size()));
  }
  for (const Bytes& piece : rope.pieces_) Append(piece);
}

template <typename Visitor>
void Rope::VisitRange(size_t offset, size_t size, Visitor visit) const {
  RR_CHECK(offset <= this->size() && size <= this->size() - offset);
  for (size_t i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); size > 0; ++i) {
    const size_t available = ends_[i] - offset;
    const size_t taken = std::min(size, available);
    visit(pieces_[i], pieces_[i].data + pieces_[i].size - available, taken);
    offset += taken;
    size -= taken;
  }
}

Rope Rope::Slice(size_t offset, size_t size) const {
  Rope slice;
  VisitRange(offset, size, [&](const Bytes& piece, const char* data, size_t count) {
    slice.Append(Bytes{piece.owner, data, count});
  });
  return slice;
}

void Rope::CopyTo(size_t offset, size_t size, char* out) const {
  VisitRange(offset, size, [&](const Bytes&, const char* data, size_t count) {
    std::memcpy(out, data, count);
    out += count;
  });
}

void Rope::CopyTo(char* out) const {
  ScatteredCopier copier;
  for (const Bytes& piece : pieces_) {
    if (piece.data != out) copier.Add(out, piece.data, piece.size);
    out += piece.size;
  }
  copier.Finish();
}

Rope Rope::Owned() const {
  Rope owned;
  for (const Bytes& piece : pieces_)
    owned.Append(piece.owner != nullptr ? piece : Rope(piece).Copy());
  return owned;
}

Bytes Rope::Copy() const {
  Buffer buffer(size());
  CopyTo(0, size(), buffer.data());
  return std::move(buffer).Freeze();
}

Rope Rope::Repeated(size_t count) const {
  constexpr size_t kTileBytes = size_t{64} << 10;
  if (size() == 0 || count == 0) return {};
  const size_t in_tile = size() < kMinSharedBytes ? std::min(count, kTileBytes / size()) : 1;
  Rope tile = *this;
  if (in_tile > 1) {
    Buffer buffer(in_tile * size());
    CopyTo(0, size(), buffer.data());
    for (size_t i = 1; i < in_tile; ++i)
      std::memcpy(buffer.data() + i * size(), buffer.data(), size());
    tile = std::move(buffer).Freeze();
  }
  Rope repeated;
  for (; count >= in_tile; count -= in_tile) repeated.Append(tile);
  repeated.Append(tile.Slice(0, count * size()));
  return repeated;
}

Bytes Rope::Flatten(size_t alignment) const {
  const bool is_flat =
      pieces_.size() == 1 && reinterpret_cast<uintptr_t>(pieces_[0].data) % alignment == 0;
  return is_flat ? pieces_[0] : Copy();
}

}  // namespace replayring
