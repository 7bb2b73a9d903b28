#pragma once

#include <cstddef>
#include <cstdint>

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
  void DropBefore(int64_t position);
  void DropFrom(int64_t position);
  void Overwrite(const SourceRows& rows, BlockPool& pool);
  void Read(Range positions, Gather& gather) const;
  size_t BytesToCopy(Range positions, const void*& last_counted) const;

 private:
  struct Extent {
    int64_t end() const { return first + rows; }

    int64_t first = 0;
    int64_t rows = 0;
    Block block;
  };

  int64_t RowsInNewBlock(int64_t held) const;
  size_t Find(int64_t position) const;
  // Calls visit(index of the extent, positions) for each part of a range.
  template <typename Visitor>
  void VisitParts(Range positions, Visitor visit) const;
  char* Address(const Extent& extent, int64_t position) const;

  size_t row_bytes_;
  SlidingVector<Extent> extents_;
};

}  // namespace replayring
