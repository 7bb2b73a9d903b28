#pragma once

// A table's state, but for its records' bytes and weights, to and from a checkpoint.

#include <memory>

#include "absl/status/statusor.h"
#include "server/persistence/inventory.h"
#include "server/table/table.h"

namespace replayring {

// The table at one instant, with the events of `journal` until then. What has changed since the
// last snapshot moves into `unsaved`.
disk::Checkpoint::Table TakeSnapshot(Table& table, const Journal& journal, Unsaved& unsaved);

// The table holds its records, whose values are yet to be filled in.
absl::StatusOr<std::shared_ptr<Table>> RestoreSnapshot(const disk::Checkpoint::Table& snapshot,
                                                       const Environment& environment);

absl::Status RestoreSchema(Store& store, const v1::Layout& layout, const v1::TableOptions& options);

}  // namespace replayring
