#pragma once

// Which writer has a stream, and which of its records are repeats.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/v1/service.pb.h"
#include "server/records/record_store.h"

namespace replayring {

// The streams that a writer asks for.
struct Claim {
  std::vector<std::string> streams;
  uint64_t writer_id = 0;
  // 0 unless the writer is coming back.
  uint64_t epoch = 0;
  bool resume = false;
  // If given, it is asked under the table's lock before any stream is created.
  std::function<absl::Status()> admit_new_streams;
};

// A writer's hold on its streams, in the order of its claim.
struct Ownership {
  uint64_t writer_id = 0;
  uint64_t epoch = 0;
  std::vector<std::string> names;
  // As they were when it took them.
  std::vector<v1::WriteResponse::Stream> streams;
  // It holds once the journal's events up to this one are durable.
  uint64_t event = 0;
};

// The part of a claim that needs no table.
absl::Status CheckClaim(const Claim& claim);

// If the table has no room for the claim's new streams: those that hold no records. One that was
// never written is spared for a minute, unless its writer has closed it.
std::vector<Stream*> StreamsToReclaim(const RecordStore& store, const Claim& claim,
                                      int64_t now_micros);

// Decides on a claim, given that `reclaimed` streams are to go, and changes nothing. A new writer's
// epoch is at least `now_micros`, so that it also outranks one that a restart has forgotten.
absl::StatusOr<disk::Event::Open> GrantClaim(const RecordStore& store, const Claim& claim,
                                             size_t reclaimed, int64_t now_micros);
// What the writer will have. It is asked before TakeStreams.
Ownership OwnershipOf(const RecordStore& store, const disk::Event::Open& open);
// Whether TakeStreams would change nothing.
bool HoldsAlready(const RecordStore& store, const disk::Event::Open& open);
void TakeStreams(RecordStore& store, const disk::Event::Open& open);

// FENCED if a newer writer has one of these streams, or had it when it was dropped.
absl::Status CheckNotFenced(const RecordStore& store, const std::vector<std::string>& names,
                            uint64_t writer_id, uint64_t epoch);

// Where the chunk's rows go, leaving out those that are stored already.
absl::StatusOr<std::vector<Placement>> PlaceChunk(const RecordStore& store,
                                                  const Ownership& ownership, const Chunk& chunk);

// Those of the ownership's streams that its writer still has.
std::vector<Stream*> StreamsOf(const RecordStore& store, const Ownership& ownership);

}  // namespace replayring
