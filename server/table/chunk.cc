#include "server/table/chunk.h"

#include <utility>

#include "tensor/table_rules.h"

namespace replayring {

absl::StatusOr<Chunk> Chunk::Create(const TableSchema& schema, const v1::TableOptions& options,
                                    std::vector<Tensor> columns, std::vector<Run> runs,
                                    uint64_t sequence) {
  RR_ASSIGN_OR_RETURN(std::vector<double> weights, CheckRecords(schema.stored, options, columns));
  std::vector<ColumnSource> sources;
  sources.reserve(columns.size());
  for (Tensor& column : columns) sources.emplace_back(std::move(column));
  Boundaries boundaries(schema.boundaries, sources);
  return Chunk{sequence, std::move(runs), std::move(sources), std::move(boundaries),
               std::move(weights)};
}

}  // namespace replayring
