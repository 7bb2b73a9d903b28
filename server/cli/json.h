#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/cpp/client.h"

namespace replayring {

// Quoted, and safe in a terminal. YAML reads it too.
std::string JsonString(absl::string_view text);

// One line: the tables' sums, and each shard.
std::string JsonStats(const std::vector<v1::TableStats>& tables,
                      const std::vector<client::ShardInfo>& shards);

// One line. A total that is not finite is null.
std::string JsonEpisode(const client::Episode& episode);

}  // namespace replayring
