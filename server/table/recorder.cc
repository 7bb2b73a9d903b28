#include "server/table/recorder.h"

#include <utility>

#include "common/wire/codec.h"

namespace replayring {

namespace {

void NoteEvictions(std::span<Stream* const> streams, disk::Event::Write& write) {
  for (const Stream* stream : streams) {
    write.add_evicted_streams(stream->serial);
    write.add_evicted_before(stream->ring.oldest());
  }
}

}  // namespace

template <typename Fill>
uint64_t Recorder::Record(Fill fill) const {
  if (journal_ == nullptr) return 0;
  disk::Event event;
  Rope data;
  event.set_table(table_);
  fill(event, data);
  return journal_->Append(std::move(event), std::move(data));
}

uint64_t Recorder::Created(Journal* journal, const std::string& name,
                           const v1::TableOptions& options) {
  return Recorder(journal, 0).Record([&](disk::Event& event, Rope&) {
    event.mutable_create()->set_name(name);
    *event.mutable_create()->mutable_options() = options;
  });
}

absl::Status Recorder::AdmitChange() const {
  return journal_ != nullptr ? journal_->AdmitChange() : absl::OkStatus();
}

absl::Status Recorder::AdmitRecords(size_t bytes, std::shared_ptr<Waiter> waiter) const {
  return journal_ != nullptr ? journal_->AdmitRecords(bytes, std::move(waiter)) : absl::OkStatus();
}

uint64_t Recorder::GotSchema(const Schema& schema) const {
  return Record([&](disk::Event& event, Rope&) { *event.mutable_schema() = EncodeSchema(schema); });
}

uint64_t Recorder::Opened(const Store& store, const Claim& claim, const Lease& lease) const {
  return Record([&](disk::Event& event, Rope&) {
    disk::Event::Open& open = *event.mutable_open();
    for (const std::string& name : claim.streams) {
      open.add_names(name);
      open.add_streams(store.Find(name)->serial);
    }
    open.set_writer_id(claim.writer_id);
    open.set_claimed_epoch(claim.epoch);
    open.set_epoch(lease.epoch);
    open.set_resume(claim.resume);
  });
}

uint64_t Recorder::Closed(std::span<Stream* const> streams) const {
  return Record([&](disk::Event& event, Rope&) {
    disk::Event::Close& close = *event.mutable_close();
    for (const Stream* stream : streams) close.add_streams(stream->serial);
  });
}

uint64_t Recorder::Wrote(const Chunk& chunk, std::span<const Store::Placement> placements,
                         std::span<Stream* const> evicted) const {
  return Record([&](disk::Event& event, Rope& data) {
    disk::Event::Write& write = *event.mutable_write();
    write.set_sequence(chunk.sequence);
    write.set_imported(chunk.imported);
    write.set_rows(chunk.sources[0].tensor().shape()[0]);
    absl::flat_hash_map<const Stream*, int64_t> from_end;
    for (const Store::Placement& placement : placements)
      from_end[placement.stream] += placement.count;
    for (const auto& [stream, first_row, count] : placements) {
      write.add_streams(stream->serial);
      write.add_positions(stream->ring.end() - from_end[stream]);
      write.add_first_rows(first_row);
      write.add_counts(count);
      from_end[stream] -= count;
    }
    NoteEvictions(evicted, write);
    for (const ColumnSource& source : chunk.sources) data.Append(source.tensor().bytes());
  });
}

uint64_t Recorder::Evicted(std::span<Stream* const> streams) const {
  return Record([&](disk::Event& event, Rope&) { NoteEvictions(streams, *event.mutable_write()); });
}

uint64_t Recorder::Cleared() const {
  return Record([](disk::Event& event, Rope&) { event.set_clear(true); });
}

uint64_t Recorder::EndedStreams() const {
  return Record([](disk::Event& event, Rope&) { event.set_end_streams(true); });
}

uint64_t Recorder::DroppedStream(const Stream& stream) const {
  return Record([&](disk::Event& event, Rope&) { event.set_drop_stream(stream.serial); });
}

uint64_t Recorder::DroppedTable() const {
  return Record([](disk::Event& event, Rope&) { event.set_drop_table(true); });
}

}  // namespace replayring
