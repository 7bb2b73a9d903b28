#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "replayring/v1/shard.pb.h"

namespace replayring::client {

struct Share {
  int64_t slices = 0;
  int64_t max_fresh = 0;
  bool operator==(const Share&) const = default;
};

// How many slices of a batch each shard gives, or nothing if they have too few. `uniform` draws
// from [0, 1). tests/vectors/split.json pins it for all clients.
std::optional<std::vector<Share>> Split(const std::vector<v1::Offer>& offers, int64_t slices,
                                        bool fresh, absl::FunctionRef<double()> uniform);

}  // namespace replayring::client
