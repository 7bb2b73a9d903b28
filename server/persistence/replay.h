#pragma once

#include <span>

#include "server/table/table_state.h"

namespace replayring {

// Applies an event of the log. DATA_LOSS if it needs an earlier event that is missing.
absl::Status Replay(const disk::Event& event, const Rope& data, TableState& table);

// For a write that the table's snapshot has in it already: gives its records their values.
absl::Status FillFromWrite(const disk::Event::Write& write, const Rope& data, TableState& table);

// For an acknowledgement's patch that no checkpoint has saved. It comes after all other values.
absl::Status ReplayPatch(const disk::Event::Settle& settle, const Rope& data, TableState& table);

}  // namespace replayring
