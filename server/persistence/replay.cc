#include "server/persistence/replay.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "common/wire/table_rules.h"
#include "server/table/saved_records.h"

namespace replayring {
namespace {

absl::StatusOr<std::vector<Tensor>> ColumnsOf(const disk::Event::Write& write, const Rope& data,
                                              const TableState& table) {
  if (table.store.schema() == nullptr) return absl::DataLossError("records have lost their schema");
  const Schema& schema = table.store.schema()->stored;
  return schema.Split(data, write.rows(), schema.AllFields());
}

absl::Status ReplayWrite(const disk::Event& event, const Rope& data, TableState& table) {
  const disk::Event::Write& write = event.write();
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, ColumnsOf(write, data, table));
  RR_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Create(*table.store.schema(), table.options,
                                                 std::move(columns), {}, write.sequence()));
  chunk.imported = write.imported();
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

}  // namespace

absl::Status Replay(const disk::Event& event, const Rope& data, TableState& table) {
  if (event.has_write()) return ReplayWrite(event, data, table);
  const absl::Status status = table.Apply(event);
  table.TakeDiscarded();
  return status;
}

absl::Status FillFromWrite(const disk::Event::Write& write, const Rope& data, TableState& table) {
  if (table.store.schema() == nullptr) return absl::DataLossError("records have lost their schema");
  std::vector<SavedRows> rows;
  rows.reserve(write.streams_size());
  for (int i = 0; i < write.streams_size(); ++i) {
    rows.push_back({write.streams(i),
                    {write.positions(i), write.positions(i) + write.counts(i)},
                    write.first_rows(i)});
  }
  const Schema& schema = table.store.schema()->stored;
  RR_RETURN_IF_ERROR(FillRecords(table, schema.AllFields(), data, write.rows(), rows));
  if (!table.options.has_priority_key()) return absl::OkStatus();
  // Saved weights replace these later, but a checkpoint on a full disk has saved none.
  RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns, ColumnsOf(write, data, table));
  RR_ASSIGN_OR_RETURN(const std::vector<double> weights,
                      FirstWeights(schema, table.options, columns));
  for (const SavedRows& part : rows) RR_RETURN_IF_ERROR(FillWeights(table, weights, part));
  return absl::OkStatus();
}

}  // namespace replayring
