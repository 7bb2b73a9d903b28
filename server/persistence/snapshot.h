#pragma once

#include "server/persistence/inventory.h"
#include "server/table/table.h"

namespace replayring {

// The table at one instant, with the events of `journal` until then, but without its records'
// values and weights. Those that have changed since the last snapshot move into `unsaved`.
disk::Checkpoint::Table TakeSnapshot(Table& table, const Journal& journal, Unsaved& unsaved);

}  // namespace replayring
