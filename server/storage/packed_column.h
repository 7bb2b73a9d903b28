#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "server/storage/block_pool.h"
#include "server/storage/column_source.h"
#include "server/storage/gather.h"
#include "server/storage/page.h"

namespace replayring {

// A Column of text or of compressed values, whose rows differ in length. A row is its elements'
// lengths and then their bytes, and small rows share a Page. Its methods are those of Column.
class PackedColumn {
 public:
  explicit PackedColumn(size_t lengths_bytes) : lengths_bytes_(lengths_bytes) {}

  absl::Status Append(const SourceRows& rows, int64_t held, BlockPool& pool, MemoryUse use,
                      DeferredCopies& copies);
  absl::Status Reserve(Range positions, BlockPool& pool);
  int64_t DropBefore(int64_t position);
  void DropFrom(int64_t position);
  void Overwrite(const SourceRows& rows, BlockPool& pool);
  void Read(Range positions, Gather& gather) const;
  size_t TextBytes(Range positions) const;

 private:
  // Rows that are to be packed, by position.
  struct NewRows {
    Range positions;
    absl::FunctionRef<size_t(int64_t)> size_of;
    absl::FunctionRef<void(int64_t, char*)> copy;
  };

  // The positions must be in no page. A last page gets room for `spare_rows` more like its own.
  absl::Status Pack(const NewRows& rows, int64_t spare_rows, BlockPool& pool, MemoryUse use);
  // Calls visit(page, its rows) for each part of a range. What no page holds gets an empty one.
  template <typename Visitor>
  void VisitParts(Range positions, Visitor visit) const;

  size_t lengths_bytes_;
  // By first position. Only in recovery are there holes between them.
  absl::btree_map<int64_t, Page> pages_;
};

}  // namespace replayring
