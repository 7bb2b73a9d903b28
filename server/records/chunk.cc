#include "server/records/chunk.h"

#include <utility>

#include "common/wire/table_rules.h"

namespace replayring {

absl::StatusOr<Chunk> Chunk::Create(const TableSchema& schema, const v1::TableOptions& options,
                                    std::vector<Tensor> columns, std::vector<Run> runs,
                                    uint64_t sequence) {
  RR_ASSIGN_OR_RETURN(std::vector<double> weights, FirstWeights(schema.stored, options, columns));
  std::vector<ColumnSource> sources;
  sources.reserve(columns.size());
  for (Tensor& column : columns) sources.emplace_back(std::move(column));
  Boundaries boundaries(schema.boundaries, sources[0].tensor().shape()[0],
                        [&](size_t column) -> const ColumnSource& { return sources[column]; });
  return Chunk{sequence, std::move(runs), std::move(sources), std::move(boundaries),
               std::move(weights)};
}

absl::StatusOr<Chunk> Chunk::FromWriter(const TableSchema& schema, const v1::TableOptions& options,
                                        std::vector<Tensor> columns, std::vector<Run> runs,
                                        uint64_t sequence) {
  // Before compression, which can make a record larger, and which a writer cannot foresee.
  RR_RETURN_IF_ERROR(CheckTextSizes(schema.declared, options, columns));
  return Create(schema, options, schema.Compress(std::move(columns)), std::move(runs), sequence);
}

size_t Chunk::bytes() const {
  size_t bytes = 0;
  for (const ColumnSource& source : sources) bytes += source.tensor().bytes().size();
  return bytes;
}

}  // namespace replayring
