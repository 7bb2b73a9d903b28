// Room for a write in a table with when_full="block", which evicts only what such views have
// finished.
#pragma once

#include <span>
#include <vector>

#include "server/table/table.h"

namespace replayring {

// Returns the first rows of the placements, as many as now fit, and at least one. It evicts for
// them what the limits of the whole table need; their streams' capacity does that by itself. No
// other write may be under way.
Attempt<std::vector<Placement>> MakeRoom(const Table::Lock& lock, const Chunk& chunk,
                                         std::span<const Placement> placements,
                                         const Caller& caller);

}  // namespace replayring
