#pragma once

// What `replayring stats` prints.

#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace replayring {

using ShardInfos = std::vector<client::ShardInfo>;

// Over the shards that are up, in order of name.
std::vector<v1::TableStats> SumTables(const ShardInfos& shards);

std::string ShowTotals(const ShardInfos& shards);
// Rates between two instants, and for each table what holds it back.
std::string ShowRates(const ShardInfos& before, const ShardInfos& after, double seconds);

}  // namespace replayring
