#include "server/persistence/replay.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "server/table/saved_records.h"

namespace replayring {
namespace {

// Those that the table had at the time of the write.
absl::StatusOr<std::vector<size_t>> FieldsOf(const disk::Event::Write& write,
                                             const TableState& table) {
  const TableSchema* schema = table.store.schema().get();
  if (schema == nullptr || write.defaults() > schema->defaults.size()) {
    return absl::DataLossError("records have lost their schema");
  }
  std::vector<size_t> fields = schema->stored.AllFields();
  fields.resize(schema->required.fields().size() + write.defaults());
  return fields;
}

absl::StatusOr<Chunk> ChunkOf(const disk::Event::Write& write, const Rope& data,
                              const TableState& table) {
  RR_ASSIGN_OR_RETURN(const std::vector<size_t> fields, FieldsOf(write, table));
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns,
                      table.store.schema()->stored.Split(data, write.rows(), fields));
  Chunk chunk(std::move(columns), {}, write.sequence());
  RR_RETURN_IF_ERROR(chunk.AddDefaults(*table.store.schema()));
  return chunk;
}

absl::Status ReplayWrite(const disk::Event& event, const Rope& data, TableState& table) {
  const disk::Event::Write& write = event.write();
  RR_ASSIGN_OR_RETURN(Chunk chunk, ChunkOf(write, data, table));
  chunk.imported = write.imported();
  chunk.is_partial = write.is_partial();
  std::vector<Placement> placements;
  for (int i = 0; i < write.streams_size(); ++i) {
    const uint64_t serial = write.streams(i);
    Stream* stream = table.store.streams().FindBySerial(serial);
    // Only in a salvage, where the event that named it is lost.
    if (stream == nullptr) stream = &table.store.Add(absl::StrCat("salvaged-", serial), serial);
    placements.push_back({stream, write.first_rows(i), write.counts(i)});
  }
  DeferredCopies copies;
  RR_RETURN_IF_ERROR(table.store.Stage(chunk, placements, copies));
  copies.Run();
  // The samples since the checkpoint are forgotten, so these records must not earn theirs again.
  const StagedRows rows{chunk, placements, /*is_paced=*/false};
  return table.Apply(event, &rows);
}

std::vector<SavedRows> RowsOf(const disk::Event::Write& write) {
  std::vector<SavedRows> rows;
  rows.reserve(write.streams_size());
  for (int i = 0; i < write.streams_size(); ++i) {
    rows.push_back({write.streams(i),
                    {write.positions(i), write.positions(i) + write.counts(i)},
                    write.first_rows(i)});
  }
  return rows;
}

}  // namespace

absl::Status Replay(const disk::Event& event, const Rope& data, TableState& table) {
  if (event.has_write()) return ReplayWrite(event, data, table);
  const absl::Status status = table.Apply(event);
  table.TakeDiscarded();
  return status;
}

absl::Status ReplayPatch(const disk::Event::Settle& settle, const Rope& data, TableState& table) {
  // So that the next checkpoint saves it, as it would have.
  table.store.SetMode(RecordStore::Mode::kJournaled);
  const std::vector<size_t> fields(settle.fields().begin(), settle.fields().end());
  const absl::Status status =
      FillRecords(table, fields, data, settle.patch().rows(), RowsOf(settle.patch()));
  table.store.SetMode(RecordStore::Mode::kRecovering);
  return status;
}

absl::Status FillFromWrite(const disk::Event::Write& write, const Rope& data, TableState& table) {
  RR_ASSIGN_OR_RETURN(const std::vector<size_t> fields, FieldsOf(write, table));
  const std::vector<SavedRows> rows = RowsOf(write);
  RR_RETURN_IF_ERROR(FillRecords(table, fields, data, write.rows(), rows));
  // Saved weights replace these later, but a checkpoint on a full disk has saved none.
  for (const auto& view : table.views.all()) {
    const ViewDefinition& indexed = view->index().definition();
    if (!view->index().is_complete() || !indexed.schema->priority) continue;
    RR_ASSIGN_OR_RETURN(const Chunk chunk, ChunkOf(write, data, table));
    // The view may be younger than the write, and than an update that made its priorities valid.
    const absl::StatusOr<std::vector<double>>& weights = chunk.WeightsOf(indexed);
    for (size_t i = 0; weights.ok() && i < rows.size(); ++i) {
      FillWeights(table, view->index(), *weights, indexed.options.priority_alpha(), rows[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace replayring
