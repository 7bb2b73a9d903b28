#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/storage/column.h"

namespace replayring {

// The records of one stream: the positions from `oldest` up to `end`. Its owner decides what to
// evict, and guards it with a lock.
//
// A write is first staged, which makes room after `end` and plans the copies. The owner makes them
// outside its lock, and then commits. Meanwhile it may read and evict, but not overwrite.
class Ring {
 public:
  int64_t oldest() const { return oldest_; }
  int64_t end() const { return end_; }
  int64_t size() const { return end_ - oldest_; }
  int64_t staged() const { return staged_; }
  Range held() const { return {oldest_, end_}; }
  // Those, and the evicted ones whose frames later records may repeat.
  Range kept() const { return {first_kept_, end_}; }
  bool Holds(int64_t position) const { return oldest_ <= position && position < end_; }

  // `sources` are in the order of the schema's fields, and must outlive the copies.
  absl::Status Stage(const Schema& schema, std::span<const ColumnSource> sources, int64_t first,
                     int64_t count, BlockPool& pool, MemoryUse use, DeferredCopies& copies);
  // Makes the next `count` staged records part of the ring.
  void Commit(int64_t count);
  // Forgets what is staged.
  void Abandon();

  // The values from `first_kept` on stay.
  void EvictBefore(int64_t position, int64_t first_kept);
  void EvictBefore(int64_t position) { EvictBefore(position, position); }
  // Evicts all records, and returns their memory for the caller to free. None may be staged.
  std::vector<Column> TakeAll();
  // Makes a new ring hold these positions, in its first `fields` fields, whose values are to be
  // overwritten. `schema` may be null if there are none.
  absl::Status Reserve(const Schema* schema, size_t fields, Range positions, int64_t first_kept,
                       BlockPool& pool);
  // For the schema's next field. It has the records that are kept, and none may be staged.
  void AddColumn(Column column);

  // There are no columns until the first write.
  Column& column(size_t index) { return columns_[index]; }
  const Column& column(size_t index) const { return columns_[index]; }

  // Asks the cache for what a write will need: first the columns, and then their last blocks'
  // entries.
  void PrefetchColumns() const {
    for (const Column& column : columns_) PrefetchLine(&column);
  }
  void PrefetchEnds() const {
    for (const Column& column : columns_) column.Prefetch(0, end_);
  }

  // Bytes of text in the part of the range that is still stored.
  size_t TextBytes(Range positions) const;

 private:
  int64_t first_kept_ = 0;
  int64_t oldest_ = 0;
  int64_t end_ = 0;
  int64_t staged_ = 0;
  // Until the first kept record is there, evicting frees no block.
  int64_t next_drop_ = 0;
  std::vector<Column> columns_;
};

}  // namespace replayring
