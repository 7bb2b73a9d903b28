#pragma once

// Finds the shards on which a table's streams belong.

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/shards.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

struct Placement {
  // The shard of each stream.
  std::vector<size_t> shards;
  // The shards among which new streams were placed.
  std::vector<uint32_t> candidates;
};
absl::StatusOr<Placement> Locate(Shards& shards, const std::string& table,
                                 const std::vector<std::string>& streams, absl::Time deadline);

}  // namespace replayring::client
