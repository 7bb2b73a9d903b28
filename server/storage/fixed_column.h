#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/base/prefetch.h"
#include "server/storage/block_pool.h"
#include "server/storage/column_source.h"
#include "server/storage/gather.h"
#include "server/storage/sliding_vector.h"

namespace replayring {

// A Column of numbers: a queue of blocks with rows of one size. Its methods are those of Column.
class FixedColumn {
 public:
  explicit FixedColumn(size_t row_bytes) : row_bytes_(row_bytes) {}

  absl::Status Append(const SourceRows& rows, int64_t held, BlockPool& pool, MemoryUse use,
                      DeferredCopies& copies);
  absl::Status Reserve(Range positions, BlockPool& pool);
  int64_t DropBefore(int64_t position);
  void DropFrom(int64_t position);
  void Overwrite(const SourceRows& rows, BlockPool& pool);
  void Fill(const SourceRows& rows);
  void Read(Range positions, Gather& gather) const {
    if (extents_.empty()) return ReadParts(positions, gather);
    const Extent& extent = extents_[Find(positions.start)];
    positions.stop <= extent.end()
        ? gather.Add(extent.block, Address(extent, positions.start), positions.size())
        : ReadParts(positions, gather);
  }
  void Prefetch(int level, int64_t position) const {
    if (extents_.empty()) return;
    const Extent& last = extents_.back();
    const size_t back =
        level == 0 ? 0 : (last.end() - 1 - position) >> std::countr_zero<uint64_t>(last.rows);
    PrefetchLine(&last - std::min(back, extents_.size() - 1));
  }
  size_t BytesToCopy(Range positions, const void*& last_counted) const;

 private:
  struct Extent {
    int64_t end() const { return first + rows; }

    int64_t first = 0;
    int64_t rows = 0;
    Block block;
  };

  int64_t RowsInNewBlock(int64_t held) const;
  // Blocks grow with their stream and then keep one size, so counting back finds the right one in a
  // step for each size.
  size_t Find(int64_t position) const {
    size_t index = extents_.size() - 1;
    while (position < extents_[index].first) {
      const Extent& later = extents_[index];
      const size_t back =
          1 + ((later.first - 1 - position) >> std::countr_zero<uint64_t>(later.rows));
      if (back > index) return Search(position);
      index -= back;
    }
    return position < extents_[index].end() ? index : Search(position);
  }
  size_t Search(int64_t position) const;
  void ReadParts(Range positions, Gather& gather) const;
  // Calls visit(index of the extent, positions) for each part of a range.
  template <typename Visitor>
  void VisitParts(Range positions, Visitor visit) const;
  char* Address(const Extent& extent, int64_t position) const {
    return extent.block.get() + (position - extent.first) * row_bytes_;
  }

  size_t row_bytes_;
  SlidingVector<Extent> extents_;
};

}  // namespace replayring
