#include "server/table/chunk.h"

#include <algorithm>
#include <utility>

#include "server/sampling/priority_index.h"

namespace replayring {
namespace {

absl::Status CheckTextSizes(const Schema& schema, const v1::TableOptions& options,
                            const std::vector<Tensor>& columns) {
  RR_ASSIGN_OR_RETURN(const std::vector<size_t> sizes, MeasureRecords(schema, columns));
  for (const size_t size : sizes) {
    if (options.has_max_bytes() && std::cmp_greater(size, options.max_bytes())) {
      return Error(Reason::kTooLarge, "a record has ", size, " bytes; the table's max_bytes is ",
                   options.max_bytes());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Chunk> Chunk::Create(const TableSchema& schema, const v1::TableOptions& options,
                                    std::vector<Tensor> columns, std::vector<Run> runs,
                                    uint64_t sequence) {
  if (schema.stored.has_text()) RR_RETURN_IF_ERROR(CheckTextSizes(schema.stored, options, columns));
  std::vector<double> weights;
  if (schema.priority) {
    RR_ASSIGN_OR_RETURN(weights, PriorityWeights(columns[*schema.priority], options.priority_alpha()));
  }
  std::vector<ColumnSource> sources;
  sources.reserve(columns.size());
  for (Tensor& column : columns) sources.emplace_back(std::move(column));
  Boundaries boundaries(schema.boundaries, sources);
  return Chunk{sequence, std::move(runs), std::move(sources), std::move(boundaries),
               std::move(weights)};
}

}  // namespace replayring
