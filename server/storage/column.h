#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "common/tensor/schema.h"
#include "server/storage/block_pool.h"
#include "server/storage/column_source.h"
#include "server/storage/sliding_vector.h"

namespace replayring {

// Rows that are read from columns, on their way to becoming one tensor. Long runs point at the
// blocks, and short ones are copied together.
class Gather {
 public:
  // For `rows` rows in all, which come in runs of about `run_length`.
  Gather(const Field& field, int64_t rows, int64_t run_length);

  Tensor Finish() &&;

 private:
  friend class Column;

  void Add(const Block& block, const char* data, size_t size);

  const Field* field_;
  int64_t rows_;
  bool copies_;
  Buffer copied_;
  size_t copied_size_ = 0;
  Rope shared_;
  Rope texts_;
};

// One field of one stream: a queue of blocks, addressed by position. A row of text has a block of
// its own. Bytes that a Gather has taken never change.
class Column {
 public:
  // Rows that go in, and where they come from.
  struct Rows {
    int64_t position;
    int64_t count;
    const ColumnSource& source;
    int64_t source_row;
  };

  explicit Column(const Field& field) : row_bytes_(field.bytes()), is_text_(IsText(field.dtype)) {}

  // Adds rows after the last. `held`, the stream's size with them, sets the size of new blocks.
  absl::Status Append(const Rows& rows, int64_t held, BlockPool& pool, MemoryUse use,
                      DeferredCopies& copies);
  // Gives an empty column rows that are to be overwritten. Texts start empty.
  absl::Status Reserve(int64_t position, int64_t count, BlockPool& pool);
  // Lets go of the blocks that lie wholly before, or wholly from, `position`.
  void DropBefore(int64_t position);
  void DropFrom(int64_t position);

  // Overwriting has two steps, so that a patch of many columns fails whole or not at all. The
  // first changes no value. It copies the blocks that a reader holds, and adds to `texts` the
  // blocks that the second will take from its front.
  absl::Status PrepareOverwrite(const Rows& rows, BlockPool& pool, MemoryUse use,
                                SlidingVector<Block>& texts);
  void Overwrite(const Rows& rows, SlidingVector<Block>& texts);

  void Read(int64_t position, int64_t count, Gather& gather) const;

  // Without their lengths.
  size_t text_bytes() const { return text_bytes_; }
  size_t TextBytes(int64_t position, int64_t count) const;

 private:
  struct Extent {
    int64_t first = 0;
    uint32_t rows = 0;
    uint32_t size = 0;
    Block block;

    int64_t end() const { return first + rows; }
  };

  int64_t RowsInNewBlock(int64_t held) const;
  size_t Find(int64_t position) const;
  void Forget(const Extent& extent);
  // Calls visit(index of the extent, first position, count) for each part of a range.
  template <typename Visitor>
  void VisitParts(int64_t position, int64_t count, Visitor visit) const;
  char* Address(const Extent& extent, int64_t position) const;

  size_t row_bytes_;
  bool is_text_;
  size_t text_bytes_ = 0;
  SlidingVector<Extent> extents_;
};

}  // namespace replayring
