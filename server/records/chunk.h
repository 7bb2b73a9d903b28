#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "server/schema/boundaries.h"
#include "server/schema/table_schema.h"
#include "server/storage/column_source.h"

namespace replayring {

// The records of one write, checked and read through before the table's lock is taken.
struct Chunk {
  // The next `count` rows belong to the writer's stream number `stream`.
  struct Run {
    uint32_t stream;
    int64_t count;
  };

  // `columns` are those of the schema's stored fields, and have as many rows as the runs.
  static absl::StatusOr<Chunk> Create(const TableSchema& schema, const v1::TableOptions& options,
                                      std::vector<Tensor> columns, std::vector<Run> runs,
                                      uint64_t sequence);
  // The same from columns of the declared fields, which it checks and compresses.
  static absl::StatusOr<Chunk> FromWriter(const TableSchema& schema,
                                          const v1::TableOptions& options,
                                          std::vector<Tensor> columns, std::vector<Run> runs,
                                          uint64_t sequence);

  int64_t rows() const { return sources[0].tensor().shape()[0]; }
  size_t bytes() const;

  // 0 for a write that is never taken for a repeat.
  uint64_t sequence;
  std::vector<Run> runs;
  std::vector<ColumnSource> sources;
  Boundaries boundaries;
  // Empty unless the table has a priority_key.
  std::vector<double> weights;
  // Its records are neither queued as fresh nor paced.
  bool imported = false;
};

}  // namespace replayring
