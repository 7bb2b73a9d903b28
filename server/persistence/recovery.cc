#include "server/persistence/recovery.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "server/persistence/replay.h"
#include "server/schema/edits.h"
#include "server/table/saved_records.h"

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
  if (checkpoint.last_complete() != checkpoint.number())
    first_unsaved_event_ = checkpoint.first_unsaved_event();
  for (const disk::Checkpoint::Table& snapshot : checkpoint.tables()) {
    RR_ASSIGN_OR_RETURN(auto table, TableState::Restore(snapshot, environment_));
    Add(std::move(table));
    snapshot_events_[snapshot.id()] = snapshot.event();
  }
  const auto has_text = [](const auto& entry) {
    return entry.second->store.schema() != nullptr &&
           entry.second->store.schema()->stored.has_text();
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

void Recovery::Add(std::unique_ptr<TableState> table) {
  table->store.SetMode(RecordStore::Mode::kRecovering);
  const uint64_t id = table->id;
  tables_[id] = std::move(table);
}

absl::Status Recovery::OnEvent(const disk::Event& event, const Bytes& data) {
  if (event.has_create() && event.number() >= first_new_event_ &&
      !tables_.contains(event.number())) {
    const disk::Event::Create& create = event.create();
    RR_ASSIGN_OR_RETURN(auto definition,
                        Definition::Create(FirstDefinition(create.options()), nullptr));
    Add(std::make_unique<TableState>(event.number(), create.name(), std::move(definition),
                                     environment_));
  }
  if (event.has_drop_table()) tables_.erase(event.table());
  const auto found = tables_.find(event.table());
  if (found == tables_.end()) return absl::OkStatus();
  TableState& table = *found->second;
  if (event.settle().has_patch() &&
      event.number() >= first_unsaved_event_.value_or(snapshot_events_[table.id] + 1))
    unsaved_patches_.emplace_back(event, Rope(data).Copy());
  if (event.number() > snapshot_events_[table.id]) return Replay(event, data, table);
  if (!event.has_write()) return absl::OkStatus();
  const disk::Event::Write& write = event.write();
  for (int i = 0; i < write.streams_size(); ++i) {
    NoteFilled(filled_[{table.id, write.streams(i)}],
               {write.positions(i), write.positions(i) + write.counts(i)});
  }
  return FillFromWrite(write, data, table);
}

absl::Status Recovery::OnImage(FileKind kind, const disk::Image& image, const Bytes& data) {
  const auto found = tables_.find(image.table());
  if (found == tables_.end()) return absl::OkStatus();
  if (kind == FileKind::kRecords) {
    NoteFilled(filled_[{image.table(), image.stream()}],
               {image.position(), image.position() + image.count()});
  }
  return FillFromImage(*found->second, image, data);
}

absl::Status Recovery::OnParameters(const disk::Parameters& header, const Bytes& data) {
  RR_ASSIGN_OR_RETURN(const Block block,
                      environment_.pool.Allocate(data.size, MemoryUse::Growth()));
  std::memcpy(block.get(), data.data, data.size);
  parameters_[header.name()] = {header.version(), header.layout(), {block, block.get(), data.size}};
  return absl::OkStatus();
}

absl::Status Recovery::OnHoles(TableState& table, Stream& stream,
                               const std::vector<Range>& /*filled*/) {
  return absl::DataLossError(absl::StrCat("no file has some of the records of stream ",
                                          Quote(stream.name), " in table ", Quote(table.name)));
}

// The checkpoint's streams have their values by now, unless a file is missing.
absl::Status Recovery::CompleteStreams(const disk::Checkpoint& checkpoint) {
  for (const auto& [event, data] : std::exchange(unsaved_patches_, {})) {
    const auto found = tables_.find(event.table());
    if (found != tables_.end())
      RR_RETURN_IF_ERROR(ReplayPatch(event.settle(), data, *found->second));
  }
  for (const disk::Checkpoint::Table& snapshot : checkpoint.tables()) {
    if (!tables_.contains(snapshot.id())) continue;
    TableState& table = *tables_[snapshot.id()];
    for (const disk::Checkpoint::Stream& saved : snapshot.streams()) {
      Stream* stream = table.store.streams().FindBySerial(saved.serial());
      if (stream == nullptr) continue;
      std::vector<Range>& filled = filled_[{table.id, saved.serial()}];
      filled.push_back({saved.end(), stream->ring.end()});
      Normalize(filled, stream->ring.kept());
      if (stream->ring.size() > 0 && filled != std::vector{stream->ring.kept()}) {
        RR_RETURN_IF_ERROR(OnHoles(table, *stream, filled));
      } else if (stream->ring.oldest() < saved.end()) {
        for (const auto& view : table.views.all()) view->index().FindTrajectories(*stream);
      }
    }
  }
  // The log has made or altered views of records that had no values yet.
  for (const auto& [id, table] : tables_) {
    RR_RETURN_IF_ERROR(OnFilled(*table));
    table->views.Settle();
    table->TakeDiscarded();
  }
  return absl::OkStatus();
}

void Recovery::Finish(TableState& table, const ScanResult& result) const {
  // What was read may so far be only in the page cache. The daemon's first event syncs it.
  for (Stream* stream : table.store.streams().All())
    stream->owner.event = result.log.last_event + 1;
  const bool was_clean =
      result.checkpoint.at_shutdown() && result.log.last_event == result.checkpoint.last_event();
  // Records that were lost in a crash may have been sampled, and their positions will be reused.
  if (!was_clean) table.store.Renumber(FirstStreamId(environment_));
  for (const auto& view : table.views.all()) view->ResumeLeases(was_clean);
}

absl::StatusOr<ScanResult> Recovery::Run(Folder& folder, Catalog& catalog,
                                         ParameterStore& parameters) {
  MemoryBudget& budget = environment_.pool.budget();
  budget.SetCeiling(MemoryBudget::Ceiling::kLimit);
  absl::StatusOr<ScanResult> result = ScanFolder(folder, *this);
  const absl::Status status = result.ok() ? CompleteStreams(result->checkpoint) : result.status();
  budget.SetCeiling(MemoryBudget::Ceiling::kUsual);
  RR_RETURN_IF_ERROR(status);
  RR_RETURN_IF_ERROR(budget.CheckRoom(0, MemoryUse::Replacement()));
  for (auto& [id, table] : std::exchange(tables_, {})) {
    Finish(*table, *result);
    catalog.Adopt(std::move(table));
  }
  catalog.SetDraining(result->checkpoint.draining());
  for (auto& [name, set] : parameters_) parameters.Adopt(name, std::move(set));
  return result;
}

}  // namespace replayring
