#pragma once

// Keeps a table the same on all shards, and finds where its streams belong.

#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/shards.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Fails if the shards disagree on the table. Shards that lack the table get it, if the token
// allows.
absl::StatusOr<v1::TableInfo> DescribeTable(Shards& shards, const std::string& name,
                                            absl::Time deadline);
absl::StatusOr<v1::TableInfo> CreateTable(Shards& shards, const v1::CreateTableRequest& request,
                                          absl::Time deadline);

struct Placement {
  // The shard of each stream.
  std::vector<size_t> shards;
  // The shards among which new streams were placed.
  std::vector<uint32_t> candidates;
};
absl::StatusOr<Placement> Locate(Shards& shards, const std::string& table,
                                 const std::vector<std::string>& streams, absl::Time deadline);

}  // namespace replayring::client
