#pragma once

// Which writer has a stream, and which of its records are repeats.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/records/record_store.h"

namespace replayring {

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
struct Lease {
  uint64_t writer_id = 0;
  uint64_t epoch = 0;
  // As they were when it took them.
  std::vector<v1::WriteResponse::Stream> streams;
  // It holds once the journal's events up to this one are durable.
  uint64_t event = 0;
};

// The part of a claim that needs no table.
absl::Status CheckClaim(const Claim& claim);

// A new writer's epoch is at least `now_micros`, so that it also outranks a writer from before a
// restart that the daemon has forgotten.
absl::StatusOr<Lease> TakeStreams(Store& store, const Claim& claim, int64_t now_micros);

// Where the chunk's rows go, leaving out those that are stored already.
absl::StatusOr<std::vector<Store::Placement>> PlaceChunk(const Store& store, const Lease& lease,
                                                         const Chunk& chunk);

// If the table has no room for the claim's new streams: those whose records have all gone.
std::vector<Stream*> StreamsToReclaim(const Store& store, const Claim& claim);
// Whether TakeStreams would change nothing.
bool HoldsAlready(const Store& store, const Claim& claim);
// Those of the lease's streams that its writer still has.
std::vector<Stream*> StreamsOf(const Store& store, const Lease& lease);

}  // namespace replayring
