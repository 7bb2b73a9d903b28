#include "server/table/table_state.h"

#include <algorithm>

#include "common/wire/codec.h"
#include "server/records/fencing.h"
#include "server/schema/edits.h"

namespace replayring {

TableState::TableState(uint64_t id, std::string name, std::shared_ptr<const Definition> definition,
                       const Environment& environment)
    : id(id),
      name(std::move(name)),
      store(std::move(definition), environment.pool, FirstStreamId(environment)),
      views(store, environment) {}

TableState::TableState(uint64_t id, std::string name, const v1::TableOptions& options,
                       const Environment& environment)
    : TableState(id, std::move(name), *Definition::Create(FirstDefinition(options), nullptr),
                 environment) {}

absl::StatusOr<View*> TableState::FindView(const std::string& view) const {
  if (View* found = views.Find(view)) return found;
  return WithContext(NoView(definition()->saved, view), "table " + Quote(name));
}

absl::Status TableState::SetSchema(const v1::Layout& layout) {
  if (store.schema() != nullptr) return absl::DataLossError("a table is given a second schema");
  RR_ASSIGN_OR_RETURN(const Schema offered, DecodeSchema(layout));
  RR_ASSIGN_OR_RETURN(auto next, Definition::Create(definition()->saved, &offered));
  store.Redefine(std::move(next), std::nullopt);
  views.Redefine();
  return absl::OkStatus();
}

absl::Status TableState::Define(const disk::Definition& saved) {
  std::shared_ptr<const Definition> next = views.next();
  std::optional<DefaultColumns> columns = std::exchange(prepared_columns, {});
  // In recovery nothing has been prepared.
  if (next == nullptr) {
    RR_ASSIGN_OR_RETURN(next, definition()->Become(saved));
    if (std::optional<DefaultColumns> unfilled = store.ColumnsFor(*next)) {
      RR_RETURN_IF_ERROR(
          store.budget().CheckRoom(store.size() * unfilled->bytes(), MemoryUse::Growth()));
      columns = std::move(unfilled);
    }
  }
  store.Redefine(std::move(next), std::move(columns));
  views.Redefine();
  return absl::OkStatus();
}

void TableState::ApplyWrite(const disk::Event::Write& write, const StagedRows* rows) {
  if (rows != nullptr) {
    store.Commit(rows->chunk, rows->placements);
    views.FillQueues();
    int64_t records = 0;
    for (const Placement& placement : rows->placements) records += placement.count;
    for (const auto& view : views.all()) view->CountWritten(records, rows->is_paced);
  }
  store.Trim();
  for (int i = 0; i < write.evicted_streams_size(); ++i) {
    if (Stream* stream = store.streams().FindBySerial(write.evicted_streams(i))) {
      store.Evict(*stream,
                  std::clamp(write.evicted_before(i), stream->ring.oldest(), stream->ring.end()));
    }
  }
}

// Its patch is not applied here. A call has done that, and recovery does it last.
void TableState::ApplySettle(const disk::Event::Settle& settle) {
  const View* view = views.Find(settle.view());
  for (int i = 0; view != nullptr && view->queue() != nullptr && i < settle.streams_size(); ++i) {
    const Stream* stream = store.streams().FindBySerial(settle.streams(i));
    const Range unit{settle.positions(i), settle.positions(i) + settle.counts(i)};
    const bool is_unit = view->options().episodes() || unit.size() == view->options().slice_len();
    if (is_unit && stream != nullptr && unit.Within(stream->held()) == unit)
      view->queue()->units.Settle({stream->slot, unit}, settle.state());
  }
}

absl::Status TableState::Apply(const disk::Event& event, const StagedRows* rows) {
  const StreamIndex& streams = store.streams();
  switch (event.kind_case()) {
    case disk::Event::kSchema:
      return SetSchema(event.schema());
    case disk::Event::kDefine:
      return Define(event.define());
    case disk::Event::kOpen:
      TakeStreams(store, event.open());
      break;
    case disk::Event::kWrite:
      ApplyWrite(event.write(), rows);
      break;
    case disk::Event::kSettle:
      ApplySettle(event.settle());
      break;
    case disk::Event::kClose:
      for (const uint64_t serial : event.close().streams()) {
        if (Stream* stream = streams.FindBySerial(serial)) stream->owner.closed = true;
      }
      break;
    case disk::Event::kClear:
      ++clears_;
      store.Clear();
      views.Clear();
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
  store.Clear();
  views.Clear();
  for (Stream* stream : store.streams().All()) store.Remove(*stream);
}

disk::Checkpoint::Table TableState::Save() const {
  disk::Checkpoint::Table saved;
  saved.set_id(id);
  saved.set_name(name);
  *saved.mutable_definition() = definition()->saved;
  if (store.schema() != nullptr) *saved.mutable_schema() = EncodeSchema(store.schema()->required);
  store.Save(saved);
  views.Save(saved);
  return saved;
}

TableState::Changes TableState::TakeChanges() {
  Changes changes{std::exchange(store.updated_fields(), {})};
  for (Stream* stream : store.streams().All()) {
    changes.records.push_back(std::exchange(stream->updated, {}));
    std::vector<Range>& weights = changes.weights.emplace_back();
    for (const auto& view : views.all()) {
      if (!view->definition()->has_priorities()) continue;
      std::ranges::copy(view->index().TakeChangedWeights(*stream), std::back_inserter(weights));
    }
  }
  return changes;
}

absl::StatusOr<std::unique_ptr<TableState>> TableState::Restore(
    const disk::Checkpoint::Table& saved, const Environment& environment) {
  RR_ASSIGN_OR_RETURN(auto definition, Definition::Create(DefinitionOf(saved), nullptr));
  auto state =
      std::make_unique<TableState>(saved.id(), saved.name(), std::move(definition), environment);
  if (saved.has_schema()) RR_RETURN_IF_ERROR(state->SetSchema(saved.schema()));
  RR_RETURN_IF_ERROR(state->store.Restore(saved));
  RR_RETURN_IF_ERROR(state->views.Restore(saved));
  return state;
}

v1::Offer TableState::Offer(const View& view) const {
  v1::Offer offer;
  view.AddOffer(offer);
  offer.set_generation(store.streams().first_id() + clears_);
  if (store.schema() != nullptr) offer.set_schema_fingerprint(store.schema()->fingerprint);
  return offer;
}

}  // namespace replayring
