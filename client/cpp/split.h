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

struct Demand {
  int64_t slices;
  bool fresh;
  // Without a fallback, this many will do.
  int64_t at_least;
  // Slices are drawn from it without replacement, and fewer will do if they are its last.
  std::optional<uint64_t> epoch;
};

// How many slices of a batch each shard gives, or nothing if they have too few. `uniform` draws
// from [0, 1). tests/vectors/split.json pins it for all clients.
std::optional<std::vector<Share>> Split(const std::vector<v1::Offer>& offers, const Demand& demand,
                                        absl::FunctionRef<double()> uniform);

// What a shard has yet to serve of an epoch, which is all its units if it has not begun that.
int64_t UnitsLeft(const v1::Offer& offer, uint64_t epoch);

}  // namespace replayring::client
