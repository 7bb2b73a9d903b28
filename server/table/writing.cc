#include "server/table/writing.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "server/records/frame_sharing.h"
#include "server/table/room.h"

namespace replayring {
namespace {

bool IsBeingWritten(const Stream* stream) { return stream != nullptr && stream->ring.staged() > 0; }

absl::Status CheckStillOwns(const Table::Lock& lock, const Ownership& ownership) {
  if (ReasonOf(lock.retired()) != Reason::kNotFound) return lock.retired();
  RR_RETURN_IF_ERROR(
      CheckNotFenced(lock->store, ownership.names, ownership.writer_id, ownership.epoch));
  return Error(Reason::kDropped, lock.retired().message());
}

// The event after which a chunk that has been sent again is durable.
uint64_t EventOfRepeat(const RecordStore& store, const Ownership& ownership, const Chunk& chunk) {
  uint64_t event = ownership.event;
  for (const Chunk::Run& run : chunk.runs) {
    event =
        std::max(event, store.streams().FindById(ownership.streams[run.stream].id())->owner.event);
  }
  return event;
}

Attempt<Done> AwaitPacingAndDisk(const Table& table, const Table::Lock& lock, const Chunk& chunk,
                                 const Caller& caller) {
  if (!chunk.imported) {
    if (Attempt<Done> paced = lock->views.AdmitWrite(caller); !paced.is_done()) return paced;
  }
  Journal* const journal = table.environment().journal;
  return journal != nullptr ? journal->AdmitRecords(chunk.bytes(), caller) : Done();
}

// Rows are copied in before those that they replace go. A message's bytes have been counted, but a
// small one can bring many bytes of defaults, so it is stored a piece at a time.
absl::StatusOr<std::vector<Placement>> FirstPiece(const RecordStore& store, const Chunk& chunk,
                                                  std::vector<Placement> placements) {
  constexpr size_t kPieceBytes = size_t{4} << 20;
  const size_t bytes = chunk.rows() * chunk.default_bytes();
  if (bytes <= kPieceBytes) return placements;
  // Without a number it cannot be sent again, so it must be stored whole or not at all.
  if (chunk.sequence == 0) {
    RR_RETURN_IF_ERROR(store.budget().CheckRoom(bytes, MemoryUse::Replacement()));
    return placements;
  }
  auto left = static_cast<int64_t>(kPieceBytes / chunk.default_bytes());
  for (Placement& rows : placements) left -= rows.count = std::min(rows.count, left);
  std::erase_if(placements, [](const Placement& rows) { return rows.count == 0; });
  return placements;
}

// Returns the rows that may be written now: all, or the first ones.
Attempt<std::vector<Placement>> Admit(const Table& table, const Table::Lock& lock,
                                      const Chunk& chunk, const std::vector<Placement>& placements,
                                      const Caller& caller) {
  RR_ASSIGN_OR_WAIT(std::ignore, AwaitPacingAndDisk(table, lock, chunk, caller));
  RR_ASSIGN_OR_RETURN(std::vector<Placement> piece, FirstPiece(lock->store, chunk, placements));
  if (!lock->definition()->blocks_writes) return piece;
  return MakeRoom(lock, chunk, piece, caller);
}

Attempt<std::vector<Placement>> Stage(const Table& table, const Table::Lock& lock,
                                      const Chunk& chunk, const std::vector<Placement>& placements,
                                      const Caller& caller, DeferredCopies& copies) {
  Attempt<std::vector<Placement>> admitted = Admit(table, lock, chunk, placements, caller);
  const Waiting* waiting = admitted.waiting();
  if (waiting != nullptr && waiting->kind == Waiting::Kind::kCondition) {
    RR_RETURN_IF_ERROR(WithContext(lock->store.budget().AdmitWaitingWrite(chunk.bytes()),
                                   "the write cannot wait for " + waiting->what));
  }
  RR_ASSIGN_OR_WAIT(std::vector<Placement> rows, std::move(admitted));
  RR_RETURN_IF_ERROR(lock->store.Stage(chunk, rows, copies));
  return rows;
}

bool HasCurrentLinks(const RecordStore& store, const Chunk& chunk,
                     std::span<const Placement> placements) {
  return store.schema()->shared.empty() || FrameSharing::IsCurrent(chunk, placements);
}

// Returns where the chunk's rows go, once it suits the table as that is now. The work is done
// outside the lock, and so again if the table has changed meanwhile.
absl::StatusOr<std::vector<Placement>> Prepare(const Table& table, Table::Lock& lock,
                                               const Ownership& ownership, Chunk& chunk) {
  while (true) {
    if (!chunk.IsPreparedFor(lock->definition())) {
      const std::shared_ptr<const Definition> definition = lock->definition();
      absl::Status prepared;
      lock.Unlocked([&] { prepared = chunk.PrepareFor(definition); });
      RR_RETURN_IF_ERROR(prepared);
      continue;
    }
    RR_RETURN_IF_ERROR(CheckStillOwns(lock, ownership));
    RR_ASSIGN_OR_RETURN(std::vector<Placement> placements,
                        PlaceChunk(lock->store, ownership, chunk));
    if (placements.empty() || HasCurrentLinks(lock->store, chunk, placements)) return placements;
    FrameSharing sharing(lock->store.schema(), placements);
    absl::StatusOr<std::vector<GroupRepeats>> repeats;
    lock.Unlocked([&] { repeats = std::move(sharing).ApplyTo(chunk); });
    RR_RETURN_IF_ERROR(repeats.status());
    lock->repeats.Count(*repeats, table.name(), *lock->store.schema(), table.environment());
  }
}

uint64_t CommitRows(const Table& table, const Table::Lock& lock, const StagedRows& rows) {
  disk::Event write;
  write.mutable_write();
  const uint64_t event = lock.Commit(std::move(write), &rows);
  const Environment& environment = table.environment();
  const int64_t now = environment.tracks_ages ? environment.now_micros() : 0;
  for (const Placement& placement : rows.placements) {
    Stream& stream = *placement.stream;
    stream.owner.event = event;
    if (environment.tracks_ages) stream.arrivals.Note(stream.ring.end(), now);
  }
  return event;
}

}  // namespace

Attempt<Ownership> OpenStreams(Table& table, const Claim& claim, const Caller& caller) {
  constexpr size_t kWorkPerStream = 4096;
  if (caller.MustMoveFor(claim.streams.size() * kWorkPerStream)) return Waiting::ForThread();
  RR_RETURN_IF_ERROR(CheckClaim(claim));
  const int64_t now = table.environment().now_micros();
  Table::Lock lock(table);
  RR_RETURN_IF_ERROR(lock.retired());
  const RecordStore& store = lock->store;
  const std::vector<Stream*> spent = StreamsToReclaim(store, claim, now);
  const auto is_busy = [&](const std::string& name) {
    return IsBeingWritten(store.streams().Find(name));
  };
  Turns::Turn turn;
  if (!spent.empty() || std::ranges::any_of(claim.streams, is_busy)) {
    RR_ASSIGN_OR_WAIT(turn, lock.TakeTurn(Turns::Kind::kExclusive, caller));
  }

  disk::Event event;
  RR_ASSIGN_OR_RETURN(*event.mutable_open(), GrantClaim(store, claim, spent.size(), now));
  Ownership ownership = OwnershipOf(store, event.open());
  if (HoldsAlready(store, event.open())) {
    for (const Stream* stream : StreamsOf(store, ownership)) {
      ownership.event = std::max(ownership.event, stream->owner.event);
    }
    return ownership;
  }
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  for (const Stream* stream : spent) {
    disk::Event drop;
    drop.set_drop_stream(stream->serial);
    lock.Commit(std::move(drop));
  }
  ownership.event = lock.Commit(std::move(event));
  for (Stream* stream : StreamsOf(store, ownership)) stream->owner.event = ownership.event;
  if (!spent.empty()) lock.FreeDiscarded();
  return ownership;
}

Attempt<uint64_t> WriteChunk(Table& table, const Ownership& ownership, Chunk& chunk,
                             const Caller& caller) {
  if (caller.MustMoveFor(WorkOfCopying(chunk.bytes(), chunk.rows()))) return Waiting::ForThread();
  Table::Lock lock(table);
  while (true) {
    RR_ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                        Prepare(table, lock, ownership, chunk));
    if (placements.empty()) return EventOfRepeat(lock->store, ownership, chunk);

    // Two calls write to one stream only when one resends, or with Insert.
    const bool must_be_alone = lock->definition()->blocks_writes ||
                               std::ranges::any_of(placements, IsBeingWritten, &Placement::stream);
    RR_ASSIGN_OR_WAIT(
        const Turns::Turn turn,
        lock.TakeTurn(must_be_alone ? Turns::Kind::kExclusive : Turns::Kind::kShared, caller));
    DeferredCopies copies;
    Attempt<std::vector<Placement>> staged = Stage(table, lock, chunk, placements, caller, copies);
    if (!staged.is_done()) {
      if (staged.waiting() == nullptr) lock.CountRefusedWrite();
      // It may have left its place in line.
      lock->views.WakeAdmitted();
      return std::move(staged).unfinished();
    }
    const std::vector<Placement> rows = std::move(staged).value();
    if (!copies.empty()) lock.Unlocked([&] { copies.Run(); });
    if (!HasCurrentLinks(lock->store, chunk, placements)) {
      // Meanwhile a stream has lost all of its records, or has got a gap.
      lock->store.Abandon(rows);
      continue;
    }
    chunk.is_partial =
        rows.size() < placements.size() || rows.back().count < placements.back().count;
    const uint64_t event = CommitRows(table, lock, {chunk, rows, /*is_paced=*/!chunk.imported});
    if (!chunk.is_partial) return event;
    chunk.stored_rows = rows.back().first_row + rows.back().count;
  }
}

absl::StatusOr<uint64_t> CloseStreams(Table& table, const Ownership& ownership) {
  const Table::Lock lock(table);
  // After a drop there is nothing left to give up.
  if (ReasonOf(lock.retired()) == Reason::kNotFound) return 0;
  RR_RETURN_IF_ERROR(lock.AdmitChange());
  disk::Event event;
  disk::Event::Close& close = *event.mutable_close();
  for (const Stream* stream : StreamsOf(lock->store, ownership)) close.add_streams(stream->serial);
  return lock.Commit(std::move(event));
}

}  // namespace replayring
