#include "server/persistence/replay.h"

#include <algorithm>
#include <utility>

#include "server/persistence/snapshot.h"
#include "server/records/fencing.h"

namespace replayring {
namespace {

absl::Status ReplayOpen(const disk::Event::Open& open, Store& store) {
  for (int i = 0; i < open.names_size(); ++i) {
    if (store.FindBySerial(open.streams(i)) != nullptr) continue;
    // Only in a salvage, where the event that dropped it is lost.
    if (Stream* namesake = store.Find(open.names(i))) store.Remove(*namesake);
    store.Add(open.names(i), open.streams(i));
  }
  const Claim claim{{open.names().begin(), open.names().end()},
                    open.writer_id(),
                    open.claimed_epoch(),
                    open.resume()};
  return TakeStreams(store, claim, static_cast<int64_t>(open.epoch())).status();
}

absl::Status ReplayWrite(const disk::Event::Write& write, const Rope& data,
                         const v1::TableOptions& options, TableState& state) {
  Store& store = state.store;
  if (store.schema() == nullptr) return absl::DataLossError("records have lost their schema");
  const Schema& schema = store.schema()->stored;
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns,
                      schema.Split(data, write.rows(), schema.AllFields()));
  RR_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Create(*store.schema(), options, std::move(columns), {},
                                                 write.sequence()));
  chunk.imported = write.imported();
  std::vector<Store::Placement> placements;
  for (int i = 0; i < write.streams_size(); ++i) {
    Stream* stream = store.FindBySerial(write.streams(i));
    // Only in a salvage, where the event that named it is lost.
    if (stream == nullptr)
      stream = &store.Add(absl::StrCat("salvaged-", write.streams(i)), write.streams(i));
    placements.push_back({stream, write.first_rows(i), write.counts(i)});
  }
  DeferredCopies copies;
  RR_RETURN_IF_ERROR(store.Stage(chunk, placements, copies));
  copies.Run();
  // The samples since the checkpoint are forgotten, so these records must not earn theirs again.
  state.Commit(chunk, placements, /*paced=*/false);
  for (int i = 0; i < write.evicted_streams_size(); ++i) {
    if (Stream* stream = store.FindBySerial(write.evicted_streams(i))) {
      store.Evict(*stream,
                  std::clamp(write.evicted_before(i), stream->ring.oldest(), stream->ring.end()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Replay(const disk::Event& event, const Rope& data, const v1::TableOptions& options,
                    TableState& state) {
  Store& store = state.store;
  switch (event.kind_case()) {
    case disk::Event::kSchema:
      return RestoreSchema(store, event.schema(), options);
    case disk::Event::kOpen:
      return ReplayOpen(event.open(), store);
    case disk::Event::kWrite:
      return ReplayWrite(event.write(), data, options, state);
    case disk::Event::kClose:
      for (const uint64_t serial : event.close().streams()) {
        if (Stream* stream = store.FindBySerial(serial)) stream->owner.closed = true;
      }
      return absl::OkStatus();
    case disk::Event::kClear:
      state.Clear();
      return absl::OkStatus();
    case disk::Event::kEndStreams:
      state.EndStreams();
      return absl::OkStatus();
    case disk::Event::kDropStream:
      if (Stream* stream = store.FindBySerial(event.drop_stream())) store.Remove(*stream);
      return absl::OkStatus();
    default:
      return absl::DataLossError(absl::StrCat("event ", event.number(), " is of an unknown kind"));
  }
}

}  // namespace replayring
