#pragma once

// Lists that are joined from all shards.

#include <string>
#include <vector>

#include "client/cpp/session.h"
#include "client/cpp/view.h"

namespace replayring::client {

// The tables of the shards that are not away, in order of name.
absl::StatusOr<std::vector<std::string>> FetchTableNames(Shards& shards, absl::Time deadline);

// In order of name. It waits for all shards. `request` has `list_streams` set.
absl::StatusOr<std::vector<v1::StreamInfo>> FetchStreams(Shards& shards,
                                                         const v1::DescribeTableRequest& request,
                                                         absl::Time deadline);

// In order of stream name and position. It waits for all shards, and each page gets the whole
// `timeout`.
absl::StatusOr<std::vector<Episode>> FetchEpisodes(Session& session,
                                                   v1::ListEpisodesRequest request,
                                                   Timeout timeout);

}  // namespace replayring::client
