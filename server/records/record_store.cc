#include "server/records/record_store.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "server/schema/options.h"

namespace replayring {

Store::Store(const v1::TableOptions& options, BlockPool& pool, uint64_t first_id)
    : options_(options),
      pool_(pool),
      numbering_{first_id},
      sampler_(SamplerOptions(options)),
      index_charge_(pool.budget()) {}

int64_t Store::bytes() const {
  if (schema_ == nullptr) return 0;
  return static_cast<int64_t>(size_ * schema_->stored.record_bytes() + text_bytes_);
}

Stream* Store::Find(absl::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Stream* Store::FindBySerial(uint64_t serial) const {
  const auto found = by_serial_.find(serial);
  return found == by_serial_.end() ? nullptr : found->second;
}

std::vector<Stream*> Store::Streams() const {
  std::vector<Stream*> streams;
  for (const std::unique_ptr<Stream>& stream : slots_) {
    if (stream != nullptr) streams.push_back(stream.get());
  }
  return streams;
}

size_t Store::BytesPerStream() const {
  // The stream, its name twice, and its places in the maps, the sampler and the queues.
  constexpr size_t kFixed = 1024;
  return kFixed + (schema_ != nullptr ? schema_->stored.fields().size() * sizeof(Column) : 0);
}

void Store::ChargeIndexes() {
  index_charge_.Set(stream_count() * BytesPerStream() + sampler_.index_bytes() +
                    ages_.entry_count() * kBytesPerEntry);
}

absl::Status Store::CheckRoomForStreams(size_t count) const {
  if (count == 0) return absl::OkStatus();
  return Charge(pool_.budget()).Add(count * BytesPerStream(), MemoryUse::Growth());
}

Stream& Store::Add(const std::string& name, std::optional<uint64_t> serial) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = std::make_unique<Stream>(
      Stream{.name = name, .serial = serial.value_or(numbering_.next_serial), .slot = slot});
  Stream& stream = *slots_[slot];
  by_name_[name] = by_serial_[stream.serial] = &stream;
  numbering_.next_serial = std::max(numbering_.next_serial, stream.serial + 1);
  sampler_.ResetStream(slot, 0);
  ChargeIndexes();
  return stream;
}

void Store::Remove(Stream& stream) {
  sampler_.ResetStream(stream.slot, stream.ring.end());
  Evict(stream, stream.ring.end());
  by_name_.erase(stream.name);
  by_serial_.erase(stream.serial);
  free_slots_.push_back(stream.slot);
  slots_[free_slots_.back()].reset();
  ChargeIndexes();
}

void Store::LeaveGap(Stream& stream) {
  sampler_.LeaveGap(stream.slot);
  const int64_t last = stream.gaps.empty() ? stream.ring.oldest() : stream.gaps.back();
  if (last < stream.ring.end()) stream.gaps.push_back(stream.ring.end());
}

absl::Status Store::Reserve(Stream& stream, Range held) {
  size_ += held.size();
  return stream.ring.Reserve(schema_ ? &schema_->stored : nullptr, held.start, held.stop, pool_);
}

void Store::Clear() {
  sampler_ = StreamingSliceSampler(SamplerOptions(options_));
  for (Stream* stream : Streams()) {
    sampler_.ResetStream(stream->slot, stream->ring.end());
    Evict(*stream, stream->ring.end());
  }
  ChargeIndexes();
}

// How many more records the stream takes before each one evicts another.
int64_t Store::RoomToGrow(const Stream& stream) const {
  int64_t room = options_.stream_capacity() - stream.ring.size();
  if (options_.has_max_records()) room = std::min(room, options_.max_records() - size_);
  if (options_.has_max_bytes() && size_ > 0 && bytes() > 0) {
    // Evicting records of varying size leaves a full table a little short of its limit.
    const int64_t shortfall =
        std::max<int64_t>(options_.max_bytes() / 16, schema_->declared.record_bytes());
    room = std::min(room, (options_.max_bytes() - shortfall - bytes()) / (bytes() / size_));
  }
  return std::max<int64_t>(room - stream.ring.staged(), 0);
}

absl::Status Store::Stage(const Chunk& chunk, std::span<const Placement> placements,
                          DeferredCopies& copies) {
  absl::Status status;
  const auto stage = [&](Ring& ring, int64_t first, int64_t count, MemoryUse use) {
    if (count == 0 || !status.ok()) return;
    status = ring.Stage(schema_->stored, chunk.sources, first, count, pool_, use, copies);
  };
  // A vector writer's streams take turns. Staging each one's rows together keeps it in the cache.
  std::vector<Placement> by_stream(placements.begin(), placements.end());
  std::ranges::sort(by_stream, {}, [](const Placement& placement) {
    return std::pair(placement.stream->slot, placement.first_row);
  });
  const size_t record_bytes = size_ > 0 ? bytes() / size_ : schema_->stored.record_bytes();
  MemoryUse replacement = MemoryUse::Replacement();
  for (const auto& [stream, first_row, count] : by_stream) {
    const int64_t growth = std::min(count, RoomToGrow(*stream));
    replacement.frees += (count - growth) * record_bytes;
    // The indexes grow too, even when no block is needed.
    if (growth > 0) status.Update(pool_.budget().Take(0, MemoryUse::Growth()));
    stage(stream->ring, first_row, growth, MemoryUse::Growth());
    stage(stream->ring, first_row + growth, count - growth, replacement);
  }
  if (!status.ok()) {
    for (const Placement& placement : placements) placement.stream->ring.Abandon();
  }
  return status;
}

void Store::Commit(const Chunk& chunk, std::span<const Placement> placements) {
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

void Store::CommitRows(const Chunk& chunk, const Placement& rows) {
  auto& [stream, first_row, count] = rows;
  Ring& ring = stream->ring;
  if (options_.has_max_records() || options_.has_max_bytes()) {
    ages_.Push({stream->slot, ring.end(), count}, numbering_.arrivals);
  }
  sampler_.Append(stream->slot, {chunk.boundaries, chunk.weights, first_row, count,
                                 numbering_.arrivals, !chunk.imported});
  ring.Commit(count);
  numbering_.arrivals += count;
  size_ += count;
  for (const ColumnSource& source : chunk.sources)
    text_bytes_ += source.TextBytes(first_row, count);

  // Even if no record goes: a window that was just completed may have lost its start earlier.
  Evict(*stream, std::max(ring.oldest(), ring.end() - options_.stream_capacity()));
  Trim();
}

void Store::Trim() {
  for (int64_t excess = Excess(); excess > 0; excess = Excess()) {
    for (const ArrivalQueue::Run& run : ages_.Peek(excess)) {
      Evict(*slots_[run.stream], run.position + run.count);
      if (mode_ == Mode::kJournaled && EvictsByText()) evicted_by_text_.insert(run.stream);
    }
  }
}

std::vector<Stream*> Store::TakeEvictedByText() {
  std::vector<Stream*> streams;
  for (const size_t slot : std::exchange(evicted_by_text_, {}))
    streams.push_back(slots_[slot].get());
  return streams;
}

size_t Store::TextBytes(const Stream& stream, Range records) const {
  records = records.Within(stream.held());
  size_t bytes = 0;
  for (size_t field = 0; records.size() > 0 && field < schema_->stored.fields().size(); ++field) {
    bytes += stream.ring.column(field).TextBytes(records.start, records.size());
  }
  return bytes;
}

// At least this many records have to go for the table to be within its limits.
int64_t Store::Excess() const {
  int64_t excess = options_.has_max_records() ? size_ - options_.max_records() : 0;
  if (mode_ == Mode::kRecovering && EvictsByText()) return excess;
  if (options_.has_max_bytes() && bytes() > options_.max_bytes()) {
    const auto record_bytes = static_cast<int64_t>(schema_->stored.record_bytes());
    const int64_t over = bytes() - options_.max_bytes();
    excess = std::max(excess, text_bytes_ > 0 ? 1 : (over - 1) / record_bytes + 1);
  }
  return excess;
}

void Store::Evict(Stream& stream, int64_t position) {
  const size_t text_before = text_bytes_ > 0 ? stream.ring.text_bytes() : 0;
  size_ -= position - stream.ring.oldest();
  stream.ring.EvictBefore(position);
  if (text_before > 0) text_bytes_ -= text_before - stream.ring.text_bytes();
  sampler_.EvictBefore(stream.slot, position);
  ages_.DropBefore(stream.slot, position);
  while (!stream.gaps.empty() && stream.gaps.front() <= position) stream.gaps.pop_front();
}

absl::StatusOr<std::vector<Tensor>> Store::Gather(std::span<const size_t> fields,
                                                  std::span<const Slice> slices,
                                                  int64_t pad_to) const {
  int64_t rows = 0;
  for (const Slice& slice : slices) rows += std::max(slice.records.size(), pad_to);
  std::vector<Tensor> columns;
  columns.reserve(fields.size());
  size_t bytes = 0;
  for (const size_t field : fields) {
    replayring::Gather gather(schema_->stored.fields()[field], rows,
                              slices.empty() ? 0 : rows / std::ssize(slices));
    for (const auto& [slot, records, weight] : slices) {
      const Column& column = slots_[slot]->ring.column(field);
      column.Read(records.start, records.size(), gather);
      for (int64_t i = records.size(); i < pad_to; ++i) column.Read(records.stop - 1, 1, gather);
    }
    columns.push_back(std::move(gather).Finish());
    bytes += columns.back().bytes().size();
    if (rows > 1) RR_RETURN_IF_ERROR(CheckBatchBytes("the reply", bytes));
  }
  return columns;
}

v1::Slices Store::Describe(const Choice& choice) const {
  v1::Slices message;
  absl::flat_hash_map<size_t, int> listed;
  for (const Slice& slice : choice.slices) {
    const auto [entry, is_new] = listed.emplace(slice.stream, message.stream_ids_size());
    if (is_new) {
      message.add_stream_names(slots_[slice.stream]->name);
      message.add_stream_ids(IdOf(*slots_[slice.stream]));
    }
    message.add_streams(entry->second);
    message.add_starts(slice.records.start);
    message.add_lengths(slice.records.size());
    if (options_.fallback() == v1::FALLBACK_PRIORITY) message.add_weights(slice.weight);
  }
  message.set_fresh_count(choice.fresh);
  return message;
}

absl::Status Store::Overwrite(std::span<const size_t> fields, std::span<const ColumnSource> sources,
                              std::span<const Target> targets) {
  const auto for_each_part = [&](auto visit) {
    for (size_t i = 0; i < fields.size(); ++i) {
      for (const auto& [placement, position] : targets) {
        visit(placement.stream->ring.column(fields[i]),
              Column::Rows{position, placement.count, sources[i], placement.first_row});
      }
    }
  };
  MemoryUse use = MemoryUse::Replacement();
  for_each_part([&](Column& column, const Column::Rows& rows) {
    use.frees += column.TextBytes(rows.position, rows.count);
  });
  SlidingVector<Block> texts;
  absl::Status status;
  for_each_part([&](Column& column, const Column::Rows& rows) {
    if (status.ok()) status = column.PrepareOverwrite(rows, pool_, use, texts);
  });
  RR_RETURN_IF_ERROR(status);
  for_each_part([&](Column& column, const Column::Rows& rows) {
    text_bytes_ -= column.text_bytes();
    column.Overwrite(rows, texts);
    text_bytes_ += column.text_bytes();
  });
  if (mode_ != Mode::kJournaled) return absl::OkStatus();
  constexpr size_t kGroupBytes = size_t{32} << 10;
  const Schema& schema = schema_->stored;
  const auto group =
      static_cast<int64_t>(schema.has_text() ? 1 : 1 + kGroupBytes / (schema.record_bytes() + 1));
  changed_fields_.insert(fields.begin(), fields.end());
  for (const auto& [placement, position] : targets) {
    placement.stream->changes.records.Add({position, position + placement.count}, group);
  }
  return absl::OkStatus();
}

void Store::SetWeight(Stream& stream, int64_t position, double weight) {
  constexpr int64_t kGroup = 512;
  sampler_.SetWeight(stream.slot, position, weight);
  if (mode_ == Mode::kJournaled) stream.changes.weights.Add({position, position + 1}, kGroup);
}

}  // namespace replayring
