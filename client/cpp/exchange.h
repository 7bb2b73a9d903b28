#pragma once

// The calls by which a gatherer gets parts and offers from the shards.

#include <functional>
#include <vector>

#include "client/cpp/shards.h"
#include "client/cpp/supply.h"

namespace replayring::client {

struct ExchangeOptions {
  // Every call names it, so that all shards begin it together. 0 names none.
  uint64_t epoch;
  Canceller* canceller;
  // Gets a part without a lease that comes after the exchange has ended, maybe on another thread.
  std::function<void(Part)> keep_late_part;
};

// Asks each shard for its part of the plan, or else for its offer, and replaces the offers in
// `supply`. Returns, for each shard, why it gave no more.
std::vector<absl::Status> ExchangeWith(Shards& shards, const Plan& plan,
                                       const ExchangeOptions& options, Supply& supply);

// Waits until a shard has more to offer, or for a while. False if there is none to wait for.
bool AwaitOffers(Shards& shards, const Supply& supply, absl::Duration at_most,
                 Canceller* canceller);

// The error for a request that ran out of time. `reasons` are those of its last exchange.
absl::Status ObstacleOf(const Supply& supply, const std::vector<absl::Status>& reasons);

}  // namespace replayring::client
