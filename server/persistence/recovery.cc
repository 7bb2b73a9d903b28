#include "server/persistence/recovery.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/wire/table_rules.h"
#include "server/persistence/replay.h"
#include "server/persistence/snapshot.h"

namespace replayring {
namespace {

void NoteFilled(std::vector<Range>& filled, Range range) {
  if (filled.empty() || filled.back().stop != range.start) filled.push_back(range);
  filled.back().stop = range.stop;
}

}  // namespace

absl::Status Recovery::OnCheckpoint(const disk::Checkpoint& checkpoint) {
  if (checkpoint.shard_index() != environment_.shard_index) {
    return absl::FailedPreconditionError(
        absl::StrCat("the data folder is that of shard ", checkpoint.shard_index(),
                     ", but --shard-index is ", environment_.shard_index));
  }
  first_new_event_ = checkpoint.next_event();
  for (const disk::Checkpoint::Table& snapshot : checkpoint.tables()) {
    RR_ASSIGN_OR_RETURN(tables_[snapshot.id()], RestoreSnapshot(snapshot, environment_));
    tables_[snapshot.id()]->WithState(
        [](TableState& state) { state.store.SetMode(Store::Mode::kRecovering); });
    snapshot_events_[snapshot.id()] = snapshot.event();
  }
  const auto has_text = [](const auto& entry) {
    return entry.second->schema() != nullptr && entry.second->schema()->stored.has_text();
  };
  const auto is_patches = [](const disk::Checkpoint::File& file) {
    return FileName::Parse(file.name()).value_or(FileName{}).kind == FileKind::kPatches;
  };
  if (std::ranges::any_of(tables_, has_text) &&
      std::ranges::any_of(checkpoint.files(), is_patches)) {
    environment_.pool.budget().SetCeiling(MemoryBudget::Ceiling::kNone);
  }
  return absl::OkStatus();
}

absl::Status Recovery::Fill(Table& table, const disk::Event::Write& write, const Bytes& data) {
  std::vector<Rows> rows;
  for (int i = 0; i < write.streams_size(); ++i) {
    const Range positions{write.positions(i), write.positions(i) + write.counts(i)};
    rows.push_back({write.streams(i), positions, write.first_rows(i)});
    NoteFilled(filled_[{table.id(), write.streams(i)}], positions);
  }
  return table.WithState([&](TableState& state) -> absl::Status {
    if (state.store.schema() == nullptr)
      return absl::DataLossError("records have lost their schema");
    const Schema& schema = state.store.schema()->stored;
    RR_RETURN_IF_ERROR(FillRecords(state.store, schema.AllFields(), data, write.rows(), rows));
    if (!table.options().has_priority_key()) return absl::OkStatus();
    // Saved weights replace these later, but a checkpoint on a full disk has saved none.
    RR_ASSIGN_OR_RETURN(const std::vector<Tensor> columns,
                        schema.Split(data, write.rows(), schema.AllFields()));
    RR_ASSIGN_OR_RETURN(const std::vector<double> weights,
                        FirstWeights(schema, table.options(), columns));
    for (const Rows& part : rows) RR_RETURN_IF_ERROR(FillWeights(state.store, weights, part));
    return absl::OkStatus();
  });
}

absl::Status Recovery::OnEvent(const disk::Event& event, const Bytes& data) {
  if (event.has_create() && event.number() >= first_new_event_ &&
      !tables_.contains(event.number())) {
    const disk::Event::Create& create = event.create();
    tables_[event.number()] =
        std::make_shared<Table>(event.number(), create.name(), create.options(), environment_);
    tables_[event.number()]->WithState(
        [](TableState& state) { state.store.SetMode(Store::Mode::kRecovering); });
  }
  if (event.has_drop_table()) tables_.erase(event.table());
  const auto found = tables_.find(event.table());
  if (found == tables_.end()) return absl::OkStatus();
  Table& table = *found->second;
  if (event.number() <= snapshot_events_[table.id()]) {
    return event.has_write() ? Fill(table, event.write(), data) : absl::OkStatus();
  }
  return table.WithState(
      [&](TableState& state) { return Replay(event, data, table.options(), state); });
}

absl::Status Recovery::OnImage(FileKind kind, const disk::Image& image, const Bytes& data) {
  const auto found = tables_.find(image.table());
  if (found == tables_.end()) return absl::OkStatus();
  if (kind == FileKind::kRecords) {
    NoteFilled(filled_[{image.table(), image.stream()}],
               {image.position(), image.position() + image.count()});
  }
  return found->second->WithState(
      [&](TableState& state) { return ApplyImage(state.store, image, data); });
}

absl::Status Recovery::OnParameters(const disk::Parameters& header, const Bytes& data) {
  RR_ASSIGN_OR_RETURN(const Block block,
                      environment_.pool.Allocate(data.size, MemoryUse::Growth()));
  std::memcpy(block.get(), data.data, data.size);
  parameters_[header.name()] = {header.version(), header.layout(), {block, block.get(), data.size}};
  return absl::OkStatus();
}

absl::Status Recovery::OnHoles(const Table& table, TableState& /*state*/, Stream& stream,
                               const std::vector<Range>& /*filled*/) {
  return absl::DataLossError(absl::StrCat("no file has some of the records of stream ",
                                          Quote(stream.name), " in table ", Quote(table.name())));
}

absl::Status Recovery::Settle(const disk::Checkpoint::Table& snapshot, Table& table,
                              TableState& state) {
  for (const disk::Checkpoint::Stream& saved : snapshot.streams()) {
    Stream* stream = state.store.FindBySerial(saved.serial());
    if (stream == nullptr) continue;
    std::vector<Range>& filled = filled_[{table.id(), saved.serial()}];
    filled.push_back({saved.end(), stream->ring.end()});
    Normalize(filled, stream->held());
    if (stream->ring.size() > 0 && filled != std::vector{stream->held()}) {
      RR_RETURN_IF_ERROR(OnHoles(table, state, *stream, filled));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SurveyResult> Recovery::Run(Folder& folder, Catalog& catalog,
                                           ParameterStore& parameters) {
  environment_.pool.budget().SetCeiling(MemoryBudget::Ceiling::kLimit);
  absl::StatusOr<SurveyResult> result = Survey(folder, *this);
  for (int i = 0; result.ok() && i < result->checkpoint.tables_size(); ++i) {
    const disk::Checkpoint::Table& snapshot = result->checkpoint.tables(i);
    if (!tables_.contains(snapshot.id())) continue;
    Table& table = *tables_[snapshot.id()];
    const absl::Status status =
        table.WithState([&](TableState& state) { return Settle(snapshot, table, state); });
    if (!status.ok()) result = status;
  }
  environment_.pool.budget().SetCeiling(MemoryBudget::Ceiling::kUsual);
  RR_RETURN_IF_ERROR(result.status());
  RR_RETURN_IF_ERROR(environment_.pool.budget().Take(0, MemoryUse::Replacement()));

  const bool was_clean =
      result->checkpoint.at_shutdown() && result->log.last_event == result->checkpoint.last_event();
  for (const auto& [id, table] : tables_) {
    table->WithState([&](TableState& state) {
      state.store.SetMode(Store::Mode::kJournaled);
      // What was read may so far be only in the page cache. The daemon's first event syncs it.
      for (Stream* stream : state.store.Streams()) stream->owner.event = result->log.last_event + 1;
      // Records that were lost in a crash may have been sampled, and their positions will be
      // reused.
      if (!was_clean) state.store.numbering().first_id = FirstStreamId(environment_);
    });
    catalog.Adopt(table);
  }
  catalog.SetDraining(result->checkpoint.draining());
  for (auto& [name, set] : parameters_) parameters.Adopt(name, std::move(set));
  return result;
}

}  // namespace replayring
