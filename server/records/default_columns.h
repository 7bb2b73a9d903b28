#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/schema/table_schema.h"
#include "server/storage/ring.h"

namespace replayring {

// The columns of keys that a table gains, with their defaults for the records that are held. They
// are filled apart from the table, and so without its lock.
class DefaultColumns {
 public:
  // For the schema's fields from `first_field`.
  DefaultColumns(std::shared_ptr<const TableSchema> schema, size_t first_field, BlockPool& pool);

  // In each record: all of them, and the texts alone.
  size_t bytes() const { return bytes_; }
  size_t text_bytes() const { return text_bytes_; }

  // Fills in those of a stream's positions that it has not yet. Later calls must not go back.
  absl::Status Fill(uint64_t serial, Range held, MemoryUse use);
  // Fills in the rest, and gives the columns to the stream's ring.
  absl::Status MoveInto(uint64_t serial, Ring& ring, MemoryUse use);

 private:
  struct Filled {
    int64_t end = 0;
    std::vector<Column> columns;
  };

  std::shared_ptr<const TableSchema> schema_;
  size_t first_field_;
  BlockPool* pool_;
  size_t bytes_ = 0;
  size_t text_bytes_ = 0;
  // Some rows of each field's default.
  int64_t rows_ = 0;
  std::vector<ColumnSource> sources_;
  absl::flat_hash_map<uint64_t, Filled> streams_;
};

}  // namespace replayring
