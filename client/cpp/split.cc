#include "client/cpp/split.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

}  // namespace

std::optional<std::vector<Share>> Split(const std::vector<v1::Offer>& offers, int64_t slices,
                                        bool fresh, absl::FunctionRef<double()> uniform) {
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
  if (queued >= slices) {
    // In proportion, rounded up or down by the offset. None gets more than it has.
    auto offset = static_cast<int64_t>(uniform() * static_cast<double>(queued));
    for (Share& share : shares) {
      offset += slices * share.slices;
      share.slices = share.max_fresh = offset / queued;
      offset %= queued;
    }
    return shares;
  }
  if (!Draw(weights, slices - queued, uniform, shares)) return std::nullopt;
  for (Share& share : shares) share.max_fresh = is_paced ? share.slices : share.max_fresh;
  return shares;
}

}  // namespace replayring::client
