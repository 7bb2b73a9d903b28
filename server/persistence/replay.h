#pragma once

#include "absl/status/status.h"
#include "replayring/disk/format.pb.h"
#include "server/table/table_state.h"

namespace replayring {

// Does again to a table what an event did. DATA_LOSS if it needs an earlier event that is missing.
absl::Status Replay(const disk::Event& event, const Rope& data, const v1::TableOptions& options,
                    TableState& state);

}  // namespace replayring
