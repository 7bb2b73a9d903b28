// The options that make a view a queue which keeps track of each unit, and how such views chain.
#pragma once

#include "absl/status/status.h"
#include "replayring/disk/format.pb.h"

namespace replayring {

inline bool BlocksWrites(const v1::TableOptions& options) {
  return options.when_full() == v1::WHEN_FULL_BLOCK;
}

// For one view's options, with their defaults filled in.
absl::Status CheckQueueOptions(const v1::TableOptions& options);

// Refuses chains that could never move, and marks the views that are queues.
absl::Status LinkQueues(disk::Definition& table);

// How many views come before this one in its chain. The definition has been linked.
int DepthOf(const disk::Definition& table, const disk::Definition::View& view);

}  // namespace replayring
