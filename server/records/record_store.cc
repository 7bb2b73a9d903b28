#include "server/records/record_store.h"

#include <algorithm>

#include "server/records/overwrite.h"
#include "server/schema/options.h"

namespace replayring {
namespace {

void PassGaps(Stream& stream) {
  for (; !stream.gaps.empty() && stream.gaps.front() <= stream.ring.oldest();
       stream.gaps.pop_front()) {
    stream.last_passed_gap = stream.gaps.front();
  }
}

void NoteWritten(Owner& owner, const Chunk& chunk, int64_t records) {
  if (chunk.sequence == 0) return;
  const uint64_t whole = chunk.sequence - (chunk.is_partial ? 1 : 0);
  if (std::exchange(owner.sequence, whole) != whole) owner.partial_records = 0;
  if (chunk.is_partial) owner.partial_records += records;
}

}  // namespace

RecordStore::RecordStore(std::shared_ptr<const Definition> definition, BlockPool& pool,
                         uint64_t first_id)
    : definition_(std::move(definition)),
      pool_(pool),
      streams_(first_id),
      index_charge_(pool.budget()) {}

std::optional<DefaultColumns> RecordStore::ColumnsFor(const Definition& next) const {
  if (schema() == nullptr || next.schema->defaults.size() == schema()->defaults.size())
    return std::nullopt;
  return DefaultColumns(next.schema, schema()->stored.fields().size(), pool_);
}

ArrivalQueue RecordStore::GuessEvictionOrder() const {
  ArrivalQueue order(1);
  for (const Stream* stream : streams_.All()) {
    order.Push({stream->slot, stream->ring.oldest(), stream->ring.size()},
               arrivals_ - stream->ring.size());
  }
  return order;
}

void RecordStore::Redefine(std::shared_ptr<const Definition> next,
                           std::optional<DefaultColumns> columns) {
  const std::shared_ptr<const Definition> before = std::exchange(definition_, std::move(next));
  if (columns) {
    for (Stream* stream : streams_.All()) {
      RR_CHECK(columns->MoveInto(stream->serial, stream->ring, MemoryUse::Admitted()).ok());
      text_bytes_ += stream->ring.kept().size() * columns->text_bytes();
    }
  }
  if (const int64_t capacity = options().stream_capacity();
      capacity < before->options().stream_capacity()) {
    for (Stream* stream : streams_.All()) {
      if (stream->ring.size() > capacity) Evict(*stream, stream->ring.end() - capacity);
    }
  }
  if (HasTableLimit(options()) != HasTableLimit(before->options())) {
    eviction_order_ = HasTableLimit(options()) ? GuessEvictionOrder() : ArrivalQueue(1);
  }
  Trim();
  ChargeIndexes();
}

int64_t RecordStore::bytes() const {
  if (schema() == nullptr) return 0;
  return static_cast<int64_t>(size_ * schema()->stored.record_bytes() + text_bytes_);
}

size_t RecordStore::BytesPerStream() const {
  // The stream, its name twice, and its places in the maps and the eviction order.
  constexpr size_t kFixed = 640;
  return kFixed + observers_.size() * RecordObserver::kBytesPerStream +
         (schema() != nullptr ? schema()->stored.fields().size() * sizeof(Column) : 0);
}

void RecordStore::ChargeIndexes() {
  size_t bytes = streams_.size() * BytesPerStream() + former_owners_.bytes() +
                 eviction_order_.entry_count() * kBytesPerEntry;
  for (const RecordObserver* observer : observers_) bytes += observer->index_bytes();
  index_charge_.Set(bytes);
}

absl::Status RecordStore::CheckRoomForStreams(size_t count) const {
  if (count == 0) return absl::OkStatus();
  return budget().CheckRoom(count * BytesPerStream(), MemoryUse::Growth());
}

Stream& RecordStore::Add(const std::string& name, uint64_t serial) {
  Stream& stream = streams_.Add(name, serial);
  former_owners_.Forget(name);
  for (RecordObserver* observer : observers_) observer->OnReset(stream.slot, 0);
  ChargeIndexes();
  return stream;
}

void RecordStore::LeaveGap(Stream& stream) {
  for (RecordObserver* observer : observers_) observer->OnGap(stream.slot);
  const int64_t last = stream.gaps.empty() ? stream.ring.oldest() : stream.gaps.back();
  if (last < stream.ring.end()) stream.gaps.push_back(stream.ring.end());
  if (stream.ring.size() == 0) stream.last_passed_gap = stream.ring.end();
}

// How many more records the stream takes before each one evicts another.
int64_t RecordStore::RoomToGrow(const Stream& stream) const {
  int64_t room = options().stream_capacity() - stream.ring.size();
  if (options().has_max_records()) room = std::min(room, options().max_records() - size_);
  if (options().has_max_bytes() && size_ > 0 && bytes() > 0) {
    // Evicting records of varying size leaves a full table a little short of its limit.
    const int64_t shortfall =
        std::max<int64_t>(options().max_bytes() / 16, schema()->declared.record_bytes());
    room = std::min(room, (options().max_bytes() - shortfall - bytes()) / (bytes() / size_));
  }
  return std::max<int64_t>(room - stream.ring.staged(), 0);
}

absl::Status RecordStore::Stage(const Chunk& chunk, std::span<const Placement> placements,
                                DeferredCopies& copies) {
  std::vector<PlacedRows> parts;
  parts.reserve(placements.size());
  for (const Placement& placement : placements) {
    parts.push_back({placement, std::exchange(placement.stream->placed,
                                              placement.stream->placed + placement.count)});
  }
  const std::vector<ColumnSource> grouped = GroupByStream(parts, chunk.sources);
  absl::Status status;
  const auto stage = [&](Ring& ring, int64_t first, int64_t count, MemoryUse use) {
    if (count == 0 || !status.ok()) return;
    status = ring.Stage(schema()->stored, grouped.empty() ? chunk.sources : grouped, first, count,
                        pool_, use, copies);
  };
  const size_t bytes_each = record_bytes();
  MemoryUse replacement = MemoryUse::Replacement();
  for (size_t i = 0; i < parts.size(); ++i) {
    // A vector writer has more streams than the cache has room for.
    constexpr size_t kAhead = 4;
    if (i + 2 * kAhead < parts.size()) parts[i + 2 * kAhead].rows.stream->ring.PrefetchColumns();
    if (i + kAhead < parts.size()) parts[i + kAhead].rows.stream->ring.PrefetchEnds();
    const auto& [stream, first_row, count] = parts[i].rows;
    const int64_t growth = std::min(count, RoomToGrow(*stream));
    replacement.frees += (count - growth) * bytes_each;
    // The indexes grow too, even when no block is needed.
    if (growth > 0) status.Update(budget().Take(0, MemoryUse::Growth()));
    stage(stream->ring, first_row, growth, MemoryUse::Growth());
    stage(stream->ring, first_row + growth, count - growth, replacement);
  }
  if (!grouped.empty()) copies.Run();
  if (!status.ok()) Abandon(placements);
  return status;
}

void RecordStore::Abandon(std::span<const Placement> placements) {
  for (const Placement& placement : placements) {
    Stream& stream = *placement.stream;
    stream.ring.Abandon();
    if (stream.ring.size() == 0) Evict(stream, stream.ring.end());
  }
}

void RecordStore::Commit(const Chunk& chunk, std::span<const Placement> placements) {
  // With records of varying size, what max_bytes evicts would depend on the size of the steps.
  const bool one_by_one = EvictsByText();
  for (const auto& [stream, first_row, count] : placements) {
    const int64_t step = one_by_one ? 1 : count;
    for (int64_t done = 0; done < count; done += step) {
      CommitRows(chunk, {stream, first_row + done, step});
    }
  }
  ChargeIndexes();
}

void RecordStore::CommitRows(const Chunk& chunk, const Placement& rows) {
  const auto& [stream, first_row, count] = rows;
  Ring& ring = stream->ring;
  if (HasTableLimit(options())) {
    eviction_order_.Push({stream->slot, ring.end(), count}, arrivals_);
  }
  for (RecordObserver* observer : observers_) {
    observer->OnAppend(stream->slot, chunk, first_row, count, arrivals_);
  }
  ring.Commit(count);
  NoteWritten(stream->owner, chunk, count);
  arrivals_ += count;
  size_ += count;
  text_bytes_ += chunk.TextBytes(first_row, count);
  // Even if no record goes: a window that was just completed may have lost its start earlier.
  Evict(*stream, std::max(ring.oldest(), ring.end() - options().stream_capacity()));
  Trim();
}

void RecordStore::Evict(Stream& stream, int64_t position) {
  Ring& ring = stream.ring;
  const bool has_later = position < ring.end() + ring.staged();
  const int64_t first_kept =
      std::max(ring.kept().start, position - (has_later ? schema()->reach : 0));
  if (text_bytes_ > 0) text_bytes_ -= ring.TextBytes({0, first_kept});
  size_ -= position - ring.oldest();
  ring.EvictBefore(position, first_kept);
  for (RecordObserver* observer : observers_) observer->OnEvict(stream.slot, position);
  eviction_order_.DropBefore(stream.slot, position);
  PassGaps(stream);
}

// At least this many records have to go for the table to be within the limits.
int64_t RecordStore::ExcessOver(const v1::TableOptions& limits, size_t added) const {
  int64_t excess = limits.has_max_records() ? size_ - limits.max_records() : 0;
  if (!limits.has_max_bytes() || (mode_ == Mode::kRecovering && EvictsByText())) return excess;
  if (const int64_t over = bytes() + size_ * static_cast<int64_t>(added) - limits.max_bytes();
      over > 0) {
    const auto record_bytes = static_cast<int64_t>(schema()->stored.record_bytes() + added);
    excess = std::max(excess, text_bytes_ > 0 ? 1 : (over - 1) / record_bytes + 1);
  }
  return excess;
}

void RecordStore::EvictAndNote(Stream& stream, int64_t position) {
  if (position <= stream.ring.oldest()) return;
  Evict(stream, position);
  if (mode_ == Mode::kJournaled) unlogged_evictions_.insert(stream.slot);
}

Stream& RecordStore::StreamOfOldest() const {
  return streams_.AtSlot(eviction_order_.Peek(1)[0].stream);
}

void RecordStore::Trim() {
  if (definition_->blocks_writes) return;
  for (int64_t excess = ExcessOver(options()); excess > 0; excess = ExcessOver(options())) {
    for (const ArrivalQueue::Run& run : eviction_order_.Peek(excess)) {
      Evict(streams_.AtSlot(run.stream), run.position + run.count);
      if (mode_ == Mode::kJournaled && EvictsByText()) unlogged_evictions_.insert(run.stream);
    }
  }
}

std::vector<Stream*> RecordStore::TakeUnloggedEvictions() {
  std::vector<Stream*> streams;
  for (const size_t slot : std::exchange(unlogged_evictions_, {})) {
    streams.push_back(&streams_.AtSlot(slot));
  }
  return streams;
}

void RecordStore::Empty(Stream& stream) {
  if (text_bytes_ > 0) text_bytes_ -= stream.ring.TextBytes(stream.ring.kept());
  size_ -= stream.ring.size();
  discarded_.push_back(stream.ring.TakeAll());
  eviction_order_.DropBefore(stream.slot, stream.ring.end());
  PassGaps(stream);
}

void RecordStore::Remove(Stream& stream) {
  Empty(stream);
  for (RecordObserver* observer : observers_) observer->OnReset(stream.slot, stream.ring.end());
  former_owners_.Remember(stream.name, stream.owner);
  streams_.Remove(stream);
  ChargeIndexes();
}

void RecordStore::Clear() {
  text_bytes_ = 0;
  for (Stream* stream : streams_.All()) Empty(*stream);
  ChargeIndexes();
}

void RecordStore::CatchUp(std::span<const Slice> slices) {
  if (overwrite_in_progress_ == nullptr) return;
  for (const Slice& slice : slices) overwrite_in_progress_->ApplyWithin(slice);
}

void RecordStore::Save(disk::Checkpoint::Table& table) const {
  table.set_first_stream_id(streams_.first_id());
  table.set_next_serial(streams_.next_serial());
  table.set_arrivals(arrivals_);
  table.mutable_free_slots()->Add(streams_.free_slots().begin(), streams_.free_slots().end());
  former_owners_.Save(table);
  for (const Stream* stream : streams_.All()) {
    disk::Checkpoint::Stream& saved = *table.add_streams();
    saved.set_name(stream->name);
    saved.set_serial(stream->serial);
    saved.set_oldest(stream->ring.oldest());
    saved.set_end(stream->ring.end());
    if (stream->ring.size() > 0)
      saved.set_kept_before_oldest(stream->ring.oldest() - stream->ring.kept().start);
    saved.mutable_gaps()->Add(stream->gaps.items().begin(), stream->gaps.items().end());
    saved.set_oldest_follows_gap(stream->ring.oldest() > 0 && stream->oldest_follows_gap());
    saved.set_writer_id(stream->owner.writer_id);
    saved.set_epoch(stream->owner.epoch);
    saved.set_sequence(stream->owner.sequence);
    saved.set_partial_records(stream->owner.partial_records);
    saved.set_closed(stream->owner.closed);
    const std::span<const int64_t> order = eviction_order_.Save(stream->slot);
    saved.mutable_ages()->Add(order.begin(), order.end());
  }
}

absl::Status RecordStore::Restore(const disk::Checkpoint::Table& table) {
  streams_.Renumber(table.first_stream_id());
  streams_.Restore(table.next_serial(), table.streams_size(),
                   {table.free_slots().begin(), table.free_slots().end()});
  arrivals_ = table.arrivals();
  former_owners_.Restore(table);
  // Files from before a key was added lack it, so it starts out with its default.
  const size_t required = schema() != nullptr ? schema()->required.fields().size() : 0;
  std::optional<DefaultColumns> defaults;
  if (schema() != nullptr && !schema()->defaults.empty())
    defaults.emplace(schema(), required, pool_);
  for (const disk::Checkpoint::Stream& saved : table.streams()) {
    Stream& stream = Add(saved.name(), saved.serial());
    RR_RETURN_IF_ERROR(stream.ring.Reserve(schema() != nullptr ? &schema()->stored : nullptr,
                                           required, {saved.oldest(), saved.end()},
                                           saved.oldest() - saved.kept_before_oldest(), pool_));
    if (defaults) {
      RR_RETURN_IF_ERROR(defaults->MoveInto(stream.serial, stream.ring, MemoryUse::Growth()));
      text_bytes_ += stream.ring.kept().size() * defaults->text_bytes();
    }
    if (saved.oldest_follows_gap()) stream.last_passed_gap = saved.oldest();
    size_ += stream.ring.size();
    for (const int64_t gap : saved.gaps()) stream.gaps.push_back(gap);
    stream.owner = {saved.writer_id(),      saved.epoch(), saved.sequence(), saved.closed(), 0,
                    saved.partial_records()};
    eviction_order_.Restore(stream.slot,
                            {saved.ages().data(), static_cast<size_t>(saved.ages_size())});
  }
  return absl::OkStatus();
}

}  // namespace replayring
