#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "client/cpp/parts.h"
#include "client/cpp/split.h"

namespace replayring::client {

using Offers = std::map<size_t, v1::Offer>;
using Plan = std::map<size_t, Share>;

// What one request has from the shards so far, their parts and their offers, and what follows from
// that. It makes no calls.
class Supply {
 public:
  explicit Supply(const v1::SampleRequest& request) : request_(request) {}

  const v1::SampleRequest& request() const { return request_; }
  Offers& offers() { return offers_; }
  const Offers& offers() const { return offers_; }
  std::vector<Part>& parts() { return parts_; }
  void Add(Part part);
  // Drops the parts from before a table was cleared, or before an alteration that all offers show.
  void DropOutdated();
  // Removes and returns the parts that are not of epoch().
  std::vector<Part> SetAsideOtherEpochs();

  // Whether the parts could be joined, with each other and with more from any shard.
  bool Agrees() const;
  // That of the options, which all share if they agree. Nothing without an offer or a part.
  std::optional<uint64_t> fingerprint() const;

  int64_t held() const;
  // Whether the parts make a batch. Fewer will do at the end of an epoch.
  bool Suffices() const;
  // The slices that the queues must gain before there is a plan.
  int64_t Shortfall() const;
  // What to ask each shard for. Nothing if there are too few slices, or none are needed.
  std::optional<Plan> MakePlan(absl::FunctionRef<double()> uniform) const;

  // The one to draw from: that of the request, or else of the parts, or else the highest on offer.
  // Nothing for a view without epochs, and 0 before the first.
  std::optional<uint64_t> epoch() const;
  // According to the shards that have made offers.
  bool IsEpochOver() const;
  // Whether any shard, or this one, has units for a new epoch and may serve them.
  bool CanBeginEpoch() const;
  bool CanBeginEpoch(const v1::Offer& offer) const;
  void BeginNextEpoch() { begun_ = epoch().value_or(0) + 1; }

 private:
  bool fresh() const { return !request_.has_fresh() || request_.fresh(); }
  // The fewest slices that make a batch.
  int64_t Least() const;

  const v1::SampleRequest& request_;
  Offers offers_;
  std::vector<Part> parts_;
  // An epoch that this request begins, and that the offers may not show yet.
  uint64_t begun_ = 0;
};

}  // namespace replayring::client
