#include "server/table/table.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "common/wire/codec.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

// Completes a write event once it has been applied, and returns its data. Returns nothing for one
// that changed nothing.
std::optional<Rope> DescribeWrite(RecordStore& store, const StagedRows* rows,
                                  disk::Event::Write& write) {
  for (const Stream* stream : store.TakeEvictedByText()) {
    write.add_evicted_streams(stream->serial);
    write.add_evicted_before(stream->ring.oldest());
  }
  if (rows == nullptr)
    return write.evicted_streams().empty() ? std::nullopt : std::optional(Rope());
  write.set_sequence(rows->chunk.sequence);
  write.set_imported(rows->chunk.imported);
  write.set_rows(rows->chunk.rows());
  absl::flat_hash_map<const Stream*, int64_t> from_end;
  for (const Placement& placement : rows->placements) from_end[placement.stream] += placement.count;
  for (const auto& [stream, first_row, count] : rows->placements) {
    write.add_streams(stream->serial);
    write.add_positions(stream->ring.end() - from_end[stream]);
    write.add_first_rows(first_row);
    write.add_counts(count);
    from_end[stream] -= count;
  }
  Rope data;
  for (const ColumnSource& source : rows->chunk.sources) data.Append(source.tensor().bytes());
  return data;
}

}  // namespace

absl::Status Table::Lock::AdmitChange() const {
  RR_RETURN_IF_ERROR(retired());
  Journal* const journal = table_.environment_.journal;
  return journal != nullptr ? journal->AdmitChange() : absl::OkStatus();
}

uint64_t Table::Lock::Commit(disk::Event event, const StagedRows* rows) const {
  TableState& state = *table_.state_;
  RR_CHECK(state.Apply(event, rows).ok());
  table_.forecast_.Update(state, event.has_drop_table());
  WaitingCalls& waiting = state.view.waiting();
  // A writer that has been fenced or dropped need not wait for pacing to learn of it.
  if (event.has_open() || event.has_drop_stream()) waiting.WakeWrites();
  event.has_drop_table() ? waiting.WakeAll() : waiting.WakeAdmitted();

  Journal* const journal = table_.environment_.journal;
  if (journal == nullptr) return 0;
  event.set_table(state.id);
  std::optional<Rope> data =
      event.has_write() ? DescribeWrite(state.store, rows, *event.mutable_write()) : Rope();
  return data ? journal->Append(std::move(event), *std::move(data)) : 0;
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

std::shared_ptr<const TableSchema> Table::schema() { return Lock(*this)->store.schema(); }

absl::StatusOr<std::shared_ptr<const TableSchema>> Table::ProposeSchema(const Schema& schema) {
  if (auto existing = this->schema()) return existing;
  disk::Event event;
  *event.mutable_schema() = EncodeSchema(schema);
  RR_ASSIGN_OR_RETURN(const Schema as_logged, DecodeSchema(event.schema()));
  RR_RETURN_IF_ERROR(TableSchema::Create(as_logged, options()).status());
  const Lock lock(*this);
  RR_RETURN_IF_ERROR(lock.retired());
  if (lock->store.schema() == nullptr) defined_ = lock.Commit(std::move(event));
  return lock->store.schema();
}

uint64_t Table::defined() {
  const Lock lock(*this);
  return defined_;
}

v1::TableInfo Table::Describe() {
  v1::TableInfo info;
  info.set_name(name());
  *info.mutable_options() = options();
  if (const auto known = schema()) *info.mutable_schema() = EncodeSchema(known->declared);
  return info;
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
  v1::TableStats stats;
  stats.set_name(name());
  const Lock lock(*this);
  stats.set_size(lock->store.size());
  stats.set_bytes(lock->store.bytes());
  stats.set_streams(static_cast<int64_t>(lock->store.streams().size()));
  stats.set_capacity(RecordsWhenFull(options(), stats.streams()));
  stats.set_writes_refused(writes_refused_);
  lock->view.AddStats(stats);
  return stats;
}

v1::Offer Table::Offer() { return Lock(*this)->Offer(); }

AgeHistogram Table::SampledAges() { return Lock(*this)->view.sampled_ages(); }

absl::Status Table::NoStream(const std::string& stream) const {
  RR_RETURN_IF_ERROR(CheckName("stream name", stream));
  return Error(Reason::kNotFound, "table ", Quote(name()), " has no stream ", Quote(stream));
}

Attempt<uint64_t> Table::Clear(const Caller& caller) {
  if (caller.must_be_quick) return Waiting::ForThread();
  Lock lock(*this);
  RR_ASSIGN_OR_WAIT(Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event;
  event.set_clear(true);
  const uint64_t number = lock.Commit(std::move(event));
  turn = {};
  lock.FreeDiscarded();
  return number;
}

Attempt<uint64_t> Table::DropStream(const std::string& stream, const Caller& caller) {
  if (caller.must_be_quick) return Waiting::ForThread();
  Lock lock(*this);
  RR_ASSIGN_OR_WAIT(Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  const Stream* found = lock->store.streams().Find(stream);
  if (found == nullptr) return NoStream(stream);
  disk::Event event;
  event.set_drop_stream(found->serial);
  const uint64_t number = lock.Commit(std::move(event));
  turn = {};
  lock.FreeDiscarded();
  return number;
}

absl::StatusOr<uint64_t> Table::EndStreams() {
  const Lock lock(*this);
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event;
  event.set_end_streams(true);
  return lock.Commit(std::move(event));
}

Attempt<uint64_t> Table::Drop(const Caller& caller) {
  if (caller.must_be_quick) return Waiting::ForThread();
  const Lock lock(*this);
  RR_ASSIGN_OR_WAIT(const Turns::Turn turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  retired_ = Error(Reason::kNotFound, "table ", Quote(name()), " was dropped");
  disk::Event event;
  event.set_drop_table(true);
  return lock.Commit(std::move(event));
}

void Table::Empty() {
  Lock lock(*this);
  lock->Empty();
  lock.FreeDiscarded();
}

void Table::Retire(absl::Status why) {
  const Lock lock(*this);
  if (ReasonOf(retired_) != Reason::kNotFound) retired_ = std::move(why);
  lock->view.waiting().WakeAll();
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
  lock->view.waiting().Unpark(&waiter);
}

}  // namespace replayring
