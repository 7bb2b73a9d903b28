#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/base/rope.h"
#include "server/storage/block_pool.h"

namespace replayring {

// Rows of varying length, packed into one block: their bytes from its front, and where each ends
// from its back. Rows are only added, so a copy of a Page can be read while the original grows.
struct Page {
  static constexpr size_t kBytesPerRow = sizeof(uint32_t);

  // Where a row starts. That of the row after the last is where the free space does.
  uint32_t Start(int64_t row) const {
    uint32_t offset = 0;
    if (row > 0) std::memcpy(&offset, block.get() + capacity - row * kBytesPerRow, kBytesPerRow);
    return offset;
  }

  absl::string_view Row(int64_t row) const {
    return {block.get() + Start(row), Start(row + 1) - Start(row)};
  }

  bool Fits(size_t size) const {
    return Start(rows) + size + (rows + 1) * kBytesPerRow <= capacity;
  }

  // Returns where the row's bytes go.
  char* Add(size_t size) {
    const uint32_t start = Start(rows);
    const auto end = static_cast<uint32_t>(start + size);
    std::memcpy(block.get() + capacity - ++rows * kBytesPerRow, &end, kBytesPerRow);
    return block.get() + start;
  }

  Block block;
  uint32_t capacity = 0;
  uint32_t rows = 0;
};

}  // namespace replayring
