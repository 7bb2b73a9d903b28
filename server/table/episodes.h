#pragma once

#include "replayring/v1/service.pb.h"
#include "server/table/table.h"

namespace replayring {

// Finds the episodes in the records, a piece at a time, while other calls go on.
Attempt<v1::ListEpisodesResponse> ListEpisodes(Table& table, const v1::ListEpisodesRequest& request,
                                               const Caller& caller);

}  // namespace replayring
