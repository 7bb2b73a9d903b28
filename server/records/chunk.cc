#include "server/records/chunk.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/wire/table_rules.h"

namespace replayring {

Chunk::Chunk(std::vector<Tensor> columns, std::vector<Run> runs, uint64_t sequence)
    : sequence(sequence), runs(std::move(runs)) {
  sources.reserve(columns.size());
  for (Tensor& column : columns) AddColumn(std::move(column));
}

void Chunk::AddColumn(Tensor column) {
  if (IsText(column.dtype())) text_fields_.push_back(sources.size());
  sources.emplace_back(std::move(column));
}

absl::StatusOr<Chunk> Chunk::FromWriter(const std::shared_ptr<const Definition>& table,
                                        std::vector<Tensor> columns, std::vector<Run> runs,
                                        uint64_t sequence, std::span<const size_t> lacking) {
  // Before compression, which can make a record larger, and which a writer cannot foresee.
  RR_RETURN_IF_ERROR(CheckTextSizes(table->schema->declared, table->options(), columns));
  Chunk chunk(table->schema->Compress(std::move(columns), lacking), std::move(runs), sequence);
  for (const size_t field : lacking)
    chunk.default_bytes_ += table->schema->DefaultOf(field).bytes().size();
  RR_RETURN_IF_ERROR(chunk.PrepareFor(table));
  return chunk;
}

absl::Status Chunk::AddDefaults(const TableSchema& schema) {
  std::vector<size_t> lacking(std::max(schema.stored.fields().size(), sources.size()) -
                              sources.size());
  std::iota(lacking.begin(), lacking.end(), sources.size());
  RR_RETURN_IF_ERROR(schema.CheckDefaultsFit(lacking, rows()));
  for (const size_t field : lacking) {
    default_bytes_ += schema.DefaultOf(field).bytes().size();
    AddColumn(schema.StoredDefault(field).Repeat(rows()));
  }
  return absl::OkStatus();
}

absl::Status Chunk::PrepareFor(const std::shared_ptr<const Definition>& table) {
  RR_RETURN_IF_ERROR(AddDefaults(*table->schema));
  for (const auto& view : table->views) {
    BoundariesOf(*view);
    RR_RETURN_IF_ERROR(InView(view->name, WeightsOf(*view).status()));
  }
  prepared_for_ = table;
  return absl::OkStatus();
}

const ColumnSource& Chunk::SourceOf(const ViewDefinition& view, size_t field) const {
  if (field < sources.size()) return sources[field];
  return coming_.emplace_back(view.schema->table->StoredDefault(field).Repeat(rows()));
}

const Boundaries& Chunk::BoundariesOf(const ViewDefinition& view) const {
  const BoundaryColumns& columns = view.schema->boundaries;
  for (const auto& [known, boundaries] : boundaries_) {
    if (known == columns) return boundaries;
  }
  const auto source_of = [&](size_t field) -> const ColumnSource& { return SourceOf(view, field); };
  return boundaries_.emplace_back(columns, Boundaries(columns, rows(), source_of)).second;
}

const absl::StatusOr<std::vector<double>>& Chunk::WeightsOf(const ViewDefinition& view) const {
  const std::optional<size_t> field = view.schema->priority;
  const double alpha = view.options.priority_alpha();
  for (const Weights& known : weights_) {
    if (known.field == field && known.alpha == alpha) return known.values;
  }
  Weights& weights = weights_.emplace_back(Weights{field, alpha, std::vector<double>()});
  if (field) weights.values = PriorityWeights(SourceOf(view, *field).tensor(), alpha);
  return weights.values;
}

const Tensor& Chunk::Whole(size_t field) {
  return whole_.try_emplace(field, sources[field].tensor()).first->second;
}

void Chunk::Replace(size_t field, Tensor stored) {
  if (IsText(stored.dtype()) && !IsText(sources[field].tensor().dtype()))
    text_fields_.push_back(field);
  sources[field] = ColumnSource(std::move(stored));
}

size_t Chunk::bytes() const {
  size_t bytes = 0;
  for (const ColumnSource& source : sources) bytes += source.tensor().bytes().size();
  return bytes;
}

}  // namespace replayring
