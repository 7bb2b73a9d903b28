#pragma once

// A writer's calls. Table says what their results mean.

#include <cstdint>

#include "server/records/fencing.h"
#include "server/table/table.h"

namespace replayring {

Attempt<Ownership> OpenStreams(Table& table, const Claim& claim, const Caller& caller);

// Its large copies are made outside the lock.
Attempt<uint64_t> WriteChunk(Table& table, const Ownership& ownership, Chunk& chunk,
                             const Caller& caller);

absl::StatusOr<uint64_t> CloseStreams(Table& table, const Ownership& ownership);

}  // namespace replayring
