#pragma once

#include <vector>

#include "client/cpp/session.h"
#include "client/cpp/view.h"

namespace replayring::client {

// Every page of every shard, in order of stream name and position. Each page gets the client's
// timeout.
absl::StatusOr<std::vector<Episode>> FetchEpisodes(Session& session,
                                                   v1::ListEpisodesRequest request);

}  // namespace replayring::client
