#include "server/table/table.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/wire/codec.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

// Completes a write event once it has been applied, and returns its data. Returns nothing for one
// that changed nothing.
std::optional<Rope> DescribeWrite(RecordStore& store, const StagedRows* rows,
                                  disk::Event::Write& write) {
  for (const Stream* stream : store.TakeUnloggedEvictions()) {
    write.add_evicted_streams(stream->serial);
    write.add_evicted_before(stream->ring.oldest());
  }
  if (rows == nullptr)
    return write.evicted_streams().empty() ? std::nullopt : std::optional(Rope());
  write.set_defaults(store.schema()->defaults.size());
  write.set_sequence(rows->chunk.sequence);
  write.set_imported(rows->chunk.imported);
  write.set_is_partial(rows->chunk.is_partial);
  const Range logged{rows->placements.front().first_row,
                     rows->placements.back().first_row + rows->placements.back().count};
  write.set_rows(logged.size());
  absl::flat_hash_map<const Stream*, int64_t> from_end;
  for (const Placement& placement : rows->placements) from_end[placement.stream] += placement.count;
  for (const auto& [stream, first_row, count] : rows->placements) {
    write.add_streams(stream->serial);
    write.add_positions(stream->ring.end() - from_end[stream]);
    write.add_first_rows(first_row - logged.start);
    write.add_counts(count);
    from_end[stream] -= count;
  }
  Rope data;
  for (const ColumnSource& source : rows->chunk.sources)
    data.Append(source.BytesOf(logged.start, logged.size()));
  return data;
}

// For an event that takes records away, and so must wait until no write or long read is under way.
Attempt<uint64_t> CommitAlone(
    Table& table, const Caller& caller,
    absl::FunctionRef<absl::Status(const Table::Lock&, disk::Event&)> describe) {
  if (caller.must_be_quick) return Waiting::ForThread();
  Table::Lock lock(table);
  RR_ASSIGN_OR_WAIT(Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event;
  RR_RETURN_IF_ERROR(describe(lock, event));
  const uint64_t number = lock.Commit(std::move(event));
  turn = {};
  lock.FreeDiscarded();
  return number;
}

}  // namespace

absl::Status Table::Lock::AdmitChange() const {
  RR_RETURN_IF_ERROR(retired());
  Journal* const journal = table_.environment_.journal;
  return journal != nullptr ? journal->AdmitChange() : absl::OkStatus();
}

uint64_t Table::Lock::Commit(disk::Event event, const StagedRows* rows, Rope patch) const {
  TableState& state = *table_.state_;
  RR_CHECK(state.Apply(event, rows).ok());
  table_.forecast_.Update(state, event.has_drop_table());
  // A writer that has been fenced or dropped need not wait for pacing to learn of it.
  if (event.has_open() || event.has_drop_stream()) state.views.waiting_writes().WakeAll();
  const bool defines = event.has_schema() || event.has_define();
  (defines || event.has_drop_table()) ? state.views.WakeAll() : state.views.WakeAdmitted();

  Journal* const journal = table_.environment_.journal;
  if (journal == nullptr) return 0;
  event.set_table(state.id);
  std::optional<Rope> data = event.has_write()
                                 ? DescribeWrite(state.store, rows, *event.mutable_write())
                                 : std::move(patch);
  const uint64_t number = data ? journal->Append(std::move(event), *std::move(data)) : 0;
  if (defines) table_.defined_ = number;
  return number;
}

uint64_t Table::Lock::CommitEvictions() const {
  disk::Event no_rows;
  no_rows.mutable_write();
  return Commit(std::move(no_rows));
}

void Table::Lock::FreeDiscarded() {
  std::optional<TableState::Discarded> discarded = table_.state_->TakeDiscarded();
  Unlocked([&] { discarded.reset(); });
}

Table::Table(std::unique_ptr<TableState> state, const Environment& environment)
    : environment_(environment),
      state_(std::move(state)),
      forecast_(environment),
      defined_(state_->id) {
  using Mode = RecordStore::Mode;
  state_->store.SetMode(environment.journal != nullptr ? Mode::kJournaled : Mode::kMemoryOnly);
  forecast_.Update(*state_, /*is_dropped=*/false);
  if (!environment.tracks_ages) return;
  for (Stream* stream : state_->store.streams().All()) {
    stream->arrivals.Note(stream->ring.end(), environment.now_micros());
  }
}

absl::StatusOr<std::shared_ptr<const TableSchema>> Table::ProposeSchema(const Schema& schema) {
  for (auto checked = definition(); checked->schema == nullptr; checked = definition()) {
    disk::Event event;
    *event.mutable_schema() = EncodeSchema(schema);
    RR_ASSIGN_OR_RETURN(const Schema as_logged, DecodeSchema(event.schema()));
    RR_RETURN_IF_ERROR(Definition::Create(checked->saved, &as_logged).status());
    const Lock lock(*this);
    RR_RETURN_IF_ERROR(lock.retired());
    if (lock->definition() == checked) lock.Commit(std::move(event));
  }
  return this->schema();
}

std::vector<v1::StreamInfo> Table::ListStreams() {
  std::vector<v1::StreamInfo> streams;
  {
    Lock lock(*this);
    const StreamIndex& index = lock->store.streams();
    streams.reserve(index.size());
    // By slot, since streams may come and go between steps.
    for (size_t slot = 0; slot < index.slot_count(); ++slot, lock.Spend(2)) {
      const Stream* stream = index.FindBySlot(slot);
      if (stream == nullptr) continue;
      v1::StreamInfo& info = streams.emplace_back();
      info.set_name(stream->name);
      info.set_id(index.IdOf(*stream));
      info.mutable_gaps()->Add(stream->gaps.items().begin(), stream->gaps.items().end());
      info.set_oldest(stream->ring.oldest());
      info.set_end(stream->ring.end());
    }
  }
  std::ranges::sort(streams, {}, &v1::StreamInfo::name);
  return streams;
}

std::vector<bool> Table::Holds(const std::vector<std::string>& streams) {
  std::vector<bool> held;
  held.reserve(streams.size());
  Lock lock(*this);
  for (const std::string& name : streams) {
    held.push_back(lock->store.streams().Find(name) != nullptr);
    lock.Spend(1);
  }
  return held;
}

v1::TableStats Table::Stats() {
  const Lock lock(*this);
  v1::TableStats shared;
  shared.set_size(lock->store.size());
  shared.set_bytes(lock->store.bytes());
  shared.set_streams(static_cast<int64_t>(lock->store.streams().size()));
  shared.set_capacity(RecordsWhenFull(lock->store.options(), shared.streams()));
  shared.set_writes_refused(writes_refused_);
  lock->views.waiting_writes().AddStats(shared);
  v1::TableStats table = shared;
  for (const auto& view : lock->views.all()) {
    const bool is_default = IsDefaultView(view->name());
    v1::TableStats& stats = is_default ? table : *table.add_views() = shared;
    stats.set_name(is_default ? name() : view->name());
    view->AddStats(stats);
    if (stats.has_queue())
      stats.mutable_queue()->set_blocked_writers(
          lock->views.waiting_writes().CountBlocked(view->name()));
  }
  return table;
}

absl::StatusOr<v1::Offer> Table::Offer(const std::string& view) {
  const Lock lock(*this);
  RR_ASSIGN_OR_RETURN(const View* found, lock->FindView(view));
  return lock->Offer(*found);
}

std::map<std::string, AgeHistogram> Table::SampledAges() {
  std::map<std::string, AgeHistogram> ages;
  const Lock lock(*this);
  for (const auto& view : lock->views.all()) ages[view->name()] = view->sampled_ages();
  return ages;
}

absl::Status Table::NoStream(const std::string& stream) const {
  RR_RETURN_IF_ERROR(CheckName("stream name", stream));
  return Error(Reason::kNotFound, "table ", Quote(name()), " has no stream ", Quote(stream));
}

Attempt<uint64_t> Table::Clear(const Caller& caller) {
  return CommitAlone(*this, caller, [](const Lock& /*lock*/, disk::Event& event) {
    event.set_clear(true);
    return absl::OkStatus();
  });
}

Attempt<uint64_t> Table::DropStream(const std::string& stream, const Caller& caller) {
  return CommitAlone(*this, caller, [&](const Lock& lock, disk::Event& event) {
    const Stream* found = lock->store.streams().Find(stream);
    if (found == nullptr) return NoStream(stream);
    event.set_drop_stream(found->serial);
    return absl::OkStatus();
  });
}

absl::StatusOr<uint64_t> Table::EndStreams() {
  const Lock lock(*this);
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event;
  event.set_end_streams(true);
  return lock.Commit(std::move(event));
}

Attempt<uint64_t> Table::Drop(const Caller& caller) {
  return CommitAlone(*this, caller, [this](const Lock& /*lock*/, disk::Event& event) {
    retired_ = Error(Reason::kNotFound, "table ", Quote(name()), " was dropped");
    event.set_drop_table(true);
    return absl::OkStatus();
  });
}

void Table::Empty() {
  Lock lock(*this);
  lock->Empty();
  lock.FreeDiscarded();
}

void Table::Retire(absl::Status why) {
  const Lock lock(*this);
  if (ReasonOf(retired_) != Reason::kNotFound) retired_ = std::move(why);
  lock->views.WakeAll();
}

disk::Checkpoint::Table Table::Save(const Journal& journal, TableState::Changes& changes) {
  const Lock lock(*this);
  disk::Checkpoint::Table saved = lock->Save();
  saved.set_event(journal.last());
  changes = lock->TakeChanges();
  return saved;
}

void Table::Unpark(const Waiter& waiter) {
  if (environment_.journal != nullptr) environment_.journal->Unpark(waiter);
  const Lock lock(*this);
  turns_.Unpark(&waiter);
  changes_.Unpark(&waiter);
  lock->views.Unpark(&waiter);
}

}  // namespace replayring
