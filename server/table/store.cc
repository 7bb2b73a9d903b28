#include "server/table/store.h"

#include <algorithm>
#include <utility>

#include "server/table/options.h"
#include "tensor/limits.h"

namespace replayring {

Store::Store(const v1::TableOptions& options, BlockPool& pool, uint64_t first_id)
    : options_(options), pool_(pool), next_id_(first_id), sampler_(SamplerOptions(options)) {}

int64_t Store::bytes() const {
  if (schema_ == nullptr) return 0;
  return static_cast<int64_t>(size_ * schema_->stored.record_bytes() + text_bytes_);
}

Stream* Store::Find(absl::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Stream* Store::FindById(uint64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<Stream*> Store::Streams() const {
  std::vector<Stream*> streams;
  for (const std::unique_ptr<Stream>& stream : slots_) {
    if (stream != nullptr) streams.push_back(stream.get());
  }
  return streams;
}

Stream& Store::Add(const std::string& name) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = std::make_unique<Stream>(Stream{.name = name, .id = next_id_++, .slot = slot});
  Stream& stream = *slots_[slot];
  by_name_[name] = by_id_[stream.id] = &stream;
  sampler_.ResetStream(slot, 0);
  return stream;
}

void Store::Remove(Stream& stream) {
  sampler_.ResetStream(stream.slot, stream.ring.end());
  Evict(stream, stream.ring.end());
  by_name_.erase(stream.name);
  by_id_.erase(stream.id);
  free_slots_.push_back(stream.slot);
  slots_[free_slots_.back()].reset();
}

void Store::Clear() {
  sampler_ = StreamingSliceSampler(SamplerOptions(options_));
  for (Stream* stream : Streams()) {
    sampler_.ResetStream(stream->slot, stream->ring.end());
    Evict(*stream, stream->ring.end());
  }
}

// How many more records the stream takes before each one evicts another.
int64_t Store::RoomToGrow(const Stream& stream) const {
  int64_t room = options_.stream_capacity() - stream.ring.size();
  if (options_.has_max_records()) room = std::min(room, options_.max_records() - size_);
  if (options_.has_max_bytes() && size_ > 0 && bytes() > 0) {
    room = std::min(room, (options_.max_bytes() - bytes()) / (bytes() / size_));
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
  for (const auto& [stream, first_row, count] : placements) {
    const int64_t growth = std::min(count, RoomToGrow(*stream));
    stage(stream->ring, first_row, growth, MemoryUse::kGrowth);
    stage(stream->ring, first_row + growth, count - growth, MemoryUse::kTurnover);
  }
  if (!status.ok()) {
    for (const Placement& placement : placements) placement.stream->ring.Abandon();
  }
  return status;
}

void Store::Commit(const Chunk& chunk, std::span<const Placement> placements) {
  // With records of varying size, what max_bytes evicts would depend on the size of the steps.
  const bool one_by_one = options_.has_max_bytes() && schema_->stored.has_text();
  for (const auto& [stream, first_row, count] : placements) {
    const int64_t step = one_by_one ? 1 : count;
    for (int64_t done = 0; done < count; done += step) {
      CommitRows(chunk, {stream, first_row + done, step});
    }
  }
}

void Store::CommitRows(const Chunk& chunk, const Placement& rows) {
  auto& [stream, first_row, count] = rows;
  Ring& ring = stream->ring;
  if (options_.has_max_records() || options_.has_max_bytes()) {
    ages_.Push({stream->slot, ring.end(), count}, arrivals_);
  }
  sampler_.Append(stream->slot, {chunk.boundaries, chunk.weights, first_row, count, arrivals_});
  ring.Commit(count);
  arrivals_ += count;
  size_ += count;
  for (const ColumnSource& source : chunk.sources)
    text_bytes_ += source.TextBytes(first_row, count);

  // Even if no record goes: a window that was just completed may have lost its start earlier.
  Evict(*stream, std::max(ring.oldest(), ring.end() - options_.stream_capacity()));
  for (int64_t excess = Excess(); excess > 0; excess = Excess()) {
    for (const ArrivalQueue::Run& run : ages_.Peek(excess)) {
      Evict(*slots_[run.stream], run.position + run.count);
    }
  }
}

// At least this many records have to go for the table to be within its limits.
int64_t Store::Excess() const {
  int64_t excess = options_.has_max_records() ? size_ - options_.max_records() : 0;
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
    RR_RETURN_IF_ERROR(CheckBatchBytes("the reply", bytes));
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
      message.add_stream_ids(slots_[slice.stream]->id);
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
  SlidingVector<Block> texts;
  absl::Status status;
  for_each_part([&](Column& column, const Column::Rows& rows) {
    if (status.ok()) status = column.PrepareOverwrite(rows, pool_, texts);
  });
  RR_RETURN_IF_ERROR(status);
  for_each_part([&](Column& column, const Column::Rows& rows) {
    text_bytes_ -= column.text_bytes();
    column.Overwrite(rows, texts);
    text_bytes_ += column.text_bytes();
  });
  return absl::OkStatus();
}

}  // namespace replayring
