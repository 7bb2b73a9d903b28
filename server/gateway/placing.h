// What a writer must settle with the other shards before it writes to one.
#pragma once

#include <string>

#include "server/gateway/relayed_call.h"

namespace replayring::gateway {

// Returns the one shard of the streams, and names the candidates in `open`.
absl::StatusOr<size_t> PlaceStreams(const RelayedCall& call, v1::WriteRequest::Open& open);

// Gives the shard the table's schema. If it has none yet, shard 0 decides whether that is
// `proposed`.
absl::StatusOr<v1::Layout> AgreeOnSchema(const RelayedCall& call, size_t shard,
                                         const std::string& table, const v1::Layout& proposed);

}  // namespace replayring::gateway
