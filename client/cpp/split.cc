#include "client/cpp/split.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace replayring::client {
namespace {

// Adds to the shares' slices. False if no weight is positive.
bool Draw(std::vector<double> weights, int64_t slices, absl::FunctionRef<double()> uniform,
          std::vector<Share>& shares) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  if (weights.empty() || !(weights.back() > 0)) return false;
  // Rounding must not reach past the last positive weight.
  const double highest = std::nextafter(weights.back(), 0);
  for (int64_t i = 0; i < slices; ++i) {
    const double target = std::min(highest, uniform() * weights.back());
    ++shares[std::ranges::upper_bound(weights, target) - weights.begin()].slices;
  }
  return true;
}

// Cuts shares of `queued` fresh windows down to `slices`: in proportion, rounded up or down by a
// random offset. None gets more than it has.
std::vector<Share> ShareQueues(std::vector<Share> shares, int64_t queued, int64_t slices,
                               double uniform) {
  auto offset = static_cast<int64_t>(uniform * static_cast<double>(queued));
  for (Share& share : shares) {
    offset += slices * share.slices;
    share.slices = share.max_fresh = offset / queued;
    offset %= queued;
  }
  return shares;
}

std::optional<std::vector<Share>> SplitEpoch(const std::vector<v1::Offer>& offers,
                                             const Demand& demand,
                                             absl::FunctionRef<double()> uniform) {
  std::vector<Share> shares(offers.size());
  std::vector<int64_t> left(offers.size());
  int64_t queued = 0;
  int64_t total = 0;
  bool is_any_held_back = false;
  for (size_t i = 0; i < offers.size(); ++i) {
    const int64_t units = UnitsLeft(offers[i], *demand.epoch);
    // A shard whose part of the epoch is over serves no fresh window in it either.
    if (units <= 0) continue;
    if (demand.fresh && offers[i].held_back()) {
      is_any_held_back = true;
      continue;
    }
    total += left[i] = units;
    if (demand.fresh) queued += shares[i].slices = shares[i].max_fresh = offers[i].fresh_queued();
  }
  if (queued >= demand.slices)
    return ShareQueues(std::move(shares), queued, demand.slices, uniform());
  // Only an epoch's last batch may be short.
  if (total == 0 || (queued + total < demand.slices && is_any_held_back)) return std::nullopt;
  if (queued + total <= demand.slices) {
    for (size_t i = 0; i < shares.size(); ++i) shares[i].slices += left[i];
    return shares;
  }
  for (int64_t drawn = queued; drawn < demand.slices; ++drawn, --total) {
    int64_t unit =
        std::min(static_cast<int64_t>(uniform() * static_cast<double>(total)), total - 1);
    size_t shard = 0;
    for (; unit >= left[shard]; ++shard) unit -= left[shard];
    --left[shard];
    ++shares[shard].slices;
  }
  return shares;
}

}  // namespace

std::optional<std::vector<Share>> Split(const std::vector<v1::Offer>& offers, const Demand& demand,
                                        absl::FunctionRef<double()> uniform) {
  const auto [slices, fresh, at_least, epoch] = demand;
  if (epoch) return SplitEpoch(offers, demand, uniform);
  const bool is_paced = fresh && std::ranges::any_of(offers, &v1::Offer::has_allowance);
  std::vector<Share> shares(offers.size());
  std::vector<double> weights(offers.size());
  int64_t queued = 0;
  for (size_t i = 0; i < offers.size(); ++i) {
    const v1::Offer& offer = offers[i];
    if (fresh && offer.held_back()) continue;
    weights[i] =
        is_paced && offer.fallback_weight() > 0 ? offer.allowance() : offer.fallback_weight();
    if (fresh && !is_paced) queued += shares[i].slices = shares[i].max_fresh = offer.fresh_queued();
  }
  if (queued >= slices) return ShareQueues(std::move(shares), queued, slices, uniform());
  if (!Draw(weights, slices - queued, uniform, shares) && queued < at_least) return std::nullopt;
  for (Share& share : shares) share.max_fresh = is_paced ? share.slices : share.max_fresh;
  return shares;
}

int64_t UnitsLeft(const v1::Offer& offer, uint64_t epoch) {
  if (offer.epoch() > epoch) return 0;
  return offer.epoch() == epoch ? offer.epoch_left()
                                : static_cast<int64_t>(offer.fallback_weight());
}

}  // namespace replayring::client
