#include "server/table/table_state.h"

#include <algorithm>

#include "common/wire/codec.h"
#include "server/records/fencing.h"
#include "server/schema/options.h"

namespace replayring {

TableState::TableState(uint64_t id, std::string name, v1::TableOptions options,
                       const Environment& environment)
    : id(id),
      name(std::move(name)),
      options(std::move(options)),
      fingerprint(Fingerprint(this->options)),
      store(this->options, environment.pool, FirstStreamId(environment)),
      view(this->options, store, environment) {}

absl::Status TableState::SetSchema(const v1::Layout& layout) {
  if (store.schema() != nullptr) return absl::DataLossError("a table is given a second schema");
  RR_ASSIGN_OR_RETURN(const Schema declared, DecodeSchema(layout));
  RR_ASSIGN_OR_RETURN(auto schema, TableSchema::Create(declared, options));
  store.SetSchema(std::move(schema));
  return absl::OkStatus();
}

void TableState::ApplyWrite(const disk::Event::Write& write, const StagedRows* rows) {
  if (rows != nullptr) {
    store.Commit(rows->chunk, rows->placements);
    int64_t records = 0;
    for (const Placement& placement : rows->placements) records += placement.count;
    view.CountWritten(records, rows->is_paced);
  }
  store.Trim();
  for (int i = 0; i < write.evicted_streams_size(); ++i) {
    if (Stream* stream = store.streams().FindBySerial(write.evicted_streams(i))) {
      store.Evict(*stream,
                  std::clamp(write.evicted_before(i), stream->ring.oldest(), stream->ring.end()));
    }
  }
}

absl::Status TableState::Apply(const disk::Event& event, const StagedRows* rows) {
  const StreamIndex& streams = store.streams();
  switch (event.kind_case()) {
    case disk::Event::kSchema:
      return SetSchema(event.schema());
    case disk::Event::kOpen:
      TakeStreams(store, event.open());
      break;
    case disk::Event::kWrite:
      ApplyWrite(event.write(), rows);
      break;
    case disk::Event::kClose:
      for (const uint64_t serial : event.close().streams()) {
        if (Stream* stream = streams.FindBySerial(serial)) stream->owner.closed = true;
      }
      break;
    case disk::Event::kClear:
      ++clears_;
      discarded_sampler_ = view.Clear();
      store.Clear();
      break;
    case disk::Event::kEndStreams:
      for (Stream* stream : streams.All()) store.LeaveGap(*stream);
      break;
    case disk::Event::kDropStream:
      if (Stream* stream = streams.FindBySerial(event.drop_stream())) store.Remove(*stream);
      break;
    case disk::Event::kDropTable:
      // The catalog forgets the table, and then has it emptied.
      break;
    default:
      return absl::DataLossError(absl::StrCat("event ", event.number(), " is of an unknown kind"));
  }
  return absl::OkStatus();
}

void TableState::Empty() {
  discarded_sampler_ = view.Clear();
  for (Stream* stream : store.streams().All()) store.Remove(*stream);
}

disk::Checkpoint::Table TableState::Save() const {
  disk::Checkpoint::Table saved;
  saved.set_id(id);
  saved.set_name(name);
  *saved.mutable_options() = options;
  if (store.schema() != nullptr) *saved.mutable_schema() = EncodeSchema(store.schema()->declared);
  store.Save(saved);
  view.Save(saved);
  return saved;
}

TableState::Changes TableState::TakeChanges() {
  Changes changes{std::exchange(store.updated_fields(), {})};
  for (Stream* stream : store.streams().All()) {
    changes.records.push_back(std::exchange(stream->updated, {}));
    if (view.sampler().priorities() != nullptr)
      changes.weights.push_back(view.TakeChangedWeights(*stream));
  }
  return changes;
}

absl::StatusOr<std::unique_ptr<TableState>> TableState::Restore(
    const disk::Checkpoint::Table& saved, const Environment& environment) {
  auto state = std::make_unique<TableState>(saved.id(), saved.name(), saved.options(), environment);
  if (saved.has_schema()) RR_RETURN_IF_ERROR(state->SetSchema(saved.schema()));
  RR_RETURN_IF_ERROR(state->store.Restore(saved));
  RR_RETURN_IF_ERROR(state->view.Restore(saved));
  state->store.ChargeIndexes();
  return state;
}

v1::Offer TableState::Offer() const {
  v1::Offer offer;
  view.AddOffer(offer);
  offer.set_generation(store.streams().first_id() + clears_);
  offer.set_options_fingerprint(fingerprint);
  if (store.schema() != nullptr) offer.set_schema_fingerprint(store.schema()->fingerprint);
  return offer;
}

}  // namespace replayring
