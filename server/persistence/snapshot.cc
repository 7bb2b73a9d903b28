#include "server/persistence/snapshot.h"

#include <sstream>
#include <utility>

#include "common/wire/codec.h"

namespace replayring {
namespace {

using Numbers = google::protobuf::RepeatedField<int64_t>;
using Entries = std::vector<ArrivalQueue::Entry>;

// Plain copies of a stream's state, which are quick to take under the table's lock.
struct Copy {
  disk::Checkpoint::Stream* message;
  StreamingSliceSampler::SavedStream sampling;
  Entries ages;
  StreamChanges changes;
};

void EncodeEntries(const Entries& entries, Numbers& numbers) {
  for (const auto& [position, count, arrival, step] : entries) {
    for (const int64_t number : {position, count, arrival, step}) numbers.Add(number);
  }
}

Entries DecodeEntries(const Numbers& numbers) {
  Entries entries;
  for (int i = 0; i + 3 < numbers.size(); i += 4) {
    entries.push_back({numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]});
  }
  return entries;
}

Copy CopyStream(Store& store, Stream& stream, disk::Checkpoint::Stream& message) {
  message.set_name(stream.name);
  message.set_serial(stream.serial);
  message.set_oldest(stream.ring.oldest());
  message.set_end(stream.ring.end());
  message.mutable_gaps()->Add(stream.gaps.items().begin(), stream.gaps.items().end());
  message.set_writer_id(stream.owner.writer_id);
  message.set_epoch(stream.owner.epoch);
  message.set_sequence(stream.owner.sequence);
  message.set_closed(stream.owner.closed);
  return {&message, store.sampler().Save(stream.slot), store.ages().Save(stream.slot),
          std::exchange(stream.changes, {.first_new = stream.ring.end()})};
}

void EncodeCopy(const Copy& copy) {
  disk::Checkpoint::Stream& message = *copy.message;
  for (const Range& trajectory : copy.sampling.trajectories) {
    message.add_trajectories(trajectory.start);
    message.add_trajectories(trajectory.stop);
  }
  message.set_trajectory_start(copy.sampling.trajectory_start);
  message.set_window_start(copy.sampling.window_start);
  message.set_ended(copy.sampling.ended);
  message.set_trajectory_id(copy.sampling.id);
  EncodeEntries(copy.sampling.fresh, *message.mutable_fresh());
  EncodeEntries(copy.ages, *message.mutable_ages());
}

void CopyTotals(TableState& state, disk::Checkpoint::Table& snapshot) {
  snapshot.set_first_stream_id(state.store.numbering().first_id);
  snapshot.set_next_serial(state.store.numbering().next_serial);
  snapshot.set_arrivals(state.store.numbering().arrivals);
  snapshot.set_inserted(state.pacer.counts().inserted);
  snapshot.set_sampled(state.pacer.counts().sampled);
  snapshot.set_waived(state.pacer.counts().waived);
  snapshot.set_fresh_served(state.fresh_served);
  snapshot.set_fallback_served(state.fallback_served);
  snapshot.set_fresh_dropped(state.store.sampler().fresh_dropped());
  snapshot.set_largest_weight(state.store.sampler().largest_weight());
  if (snapshot.options().has_seed())
    snapshot.set_random((std::ostringstream() << state.random).str());
}

absl::Status RestoreStream(Store& store, const disk::Checkpoint::Stream& message) {
  Stream& stream = store.Add(message.name(), message.serial());
  RR_RETURN_IF_ERROR(store.Reserve(stream, {message.oldest(), message.end()}));
  for (const int64_t gap : message.gaps()) stream.gaps.push_back(gap);
  stream.owner = {message.writer_id(), message.epoch(), message.sequence(), message.closed()};
  stream.changes.first_new = message.end();
  StreamingSliceSampler::SavedStream sampling{{},
                                              message.trajectory_start(),
                                              message.window_start(),
                                              message.ended(),
                                              message.trajectory_id(),
                                              DecodeEntries(message.fresh())};
  for (int i = 0; i + 1 < message.trajectories_size(); i += 2) {
    sampling.trajectories.push_back({message.trajectories(i), message.trajectories(i + 1)});
  }
  store.sampler().Restore(stream.slot, stream.held(), sampling);
  store.ages().Restore(stream.slot, DecodeEntries(message.ages()));
  return absl::OkStatus();
}

}  // namespace

disk::Checkpoint::Table TakeSnapshot(Table& table, const Journal& journal, Unsaved& unsaved) {
  disk::Checkpoint::Table snapshot;
  snapshot.set_id(table.id());
  snapshot.set_name(table.name());
  *snapshot.mutable_options() = table.options();
  std::vector<Copy> copies;
  const std::shared_ptr<const TableSchema> schema = table.WithState([&](TableState& state) {
    snapshot.set_event(journal.last());
    CopyTotals(state, snapshot);
    for (Stream* stream : state.store.Streams()) {
      copies.push_back(CopyStream(state.store, *stream, *snapshot.add_streams()));
    }
    unsaved.fields[table.id()].merge(std::exchange(state.store.changed_fields(), {}));
    return state.store.schema();
  });
  if (schema != nullptr) *snapshot.mutable_schema() = EncodeSchema(schema->declared);
  Unsaved changed;
  for (const Copy& copy : copies) {
    EncodeCopy(copy);
    const StreamKey key{table.id(), copy.message->serial()};
    changed.patches[key] = copy.changes.records.Ranges();
    if (table.options().fallback() != v1::FALLBACK_PRIORITY) continue;
    changed.weights[key] = copy.changes.weights.Ranges();
    changed.weights[key].push_back({copy.changes.first_new, copy.message->end()});
  }
  unsaved.Merge(changed);
  return snapshot;
}

absl::Status RestoreSchema(Store& store, const v1::Layout& layout,
                           const v1::TableOptions& options) {
  if (store.schema() != nullptr) return absl::DataLossError("a table is given a second schema");
  RR_ASSIGN_OR_RETURN(const Schema stored, DecodeSchema(layout));
  RR_ASSIGN_OR_RETURN(auto schema, TableSchema::Create(stored, options));
  store.SetSchema(std::move(schema));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Table>> RestoreSnapshot(const disk::Checkpoint::Table& snapshot,
                                                       const Environment& environment) {
  auto table =
      std::make_shared<Table>(snapshot.id(), snapshot.name(), snapshot.options(), environment);
  RR_RETURN_IF_ERROR(table->WithState([&](TableState& state) -> absl::Status {
    Store& store = state.store;
    if (snapshot.has_schema())
      RR_RETURN_IF_ERROR(RestoreSchema(store, snapshot.schema(), table->options()));
    store.sampler().RestoreTotals(snapshot.fresh_dropped(), snapshot.largest_weight());
    for (const disk::Checkpoint::Stream& stream : snapshot.streams()) {
      RR_RETURN_IF_ERROR(RestoreStream(store, stream));
    }
    store.numbering() = {snapshot.first_stream_id(), snapshot.next_serial(), snapshot.arrivals()};
    state.pacer.Restore({snapshot.inserted(), snapshot.sampled(), snapshot.waived()});
    state.fresh_served = snapshot.fresh_served();
    state.fallback_served = snapshot.fallback_served();
    if (!snapshot.random().empty()) std::istringstream(snapshot.random()) >> state.random;
    return absl::OkStatus();
  }));
  return table;
}

}  // namespace replayring
