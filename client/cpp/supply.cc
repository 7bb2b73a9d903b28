#include "client/cpp/supply.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/base/limits.h"

namespace replayring::client {
namespace {

class Fingerprints {
 public:
  explicit Fingerprints(const Offers& offers) {
    for (const auto& [shard, offer] : offers) Add(offer);
  }

  void Add(const v1::Offer& offer) {
    options_.insert(offer.options_fingerprint());
    if (offer.schema_fingerprint() != 0) schemas_.insert(offer.schema_fingerprint());
  }
  bool agree() const { return options_.size() <= 1 && schemas_.size() <= 1; }

 private:
  std::set<uint64_t> options_;
  std::set<uint64_t> schemas_;
};

}  // namespace

void Supply::Add(Part part) {
  if (part.left() == 0) return;
  // In order of shard, which is in a generation's upper bits, so that a seed repeats its batches.
  const auto place = std::ranges::find_if(
      parts_, [&](const Part& held) { return held.offer.generation() > part.offer.generation(); });
  parts_.insert(place, std::move(part));
}

void Supply::DropOutdated() {
  const Fingerprints offered(offers_);
  std::erase_if(parts_, [&](const Part& part) {
    const auto offer = offers_.find(part.offer.generation() >> kShardShift);
    if (offer != offers_.end() && offer->second.generation() != part.offer.generation())
      return true;
    Fingerprints both = offered;
    both.Add(part.offer);
    return offered.agree() && !both.agree();
  });
}

std::vector<Part> Supply::SetAsideOtherEpochs() {
  const std::optional<uint64_t> own = epoch();
  std::vector<Part> others;
  for (Part& part : std::exchange(parts_, {}))
    (part.batch.epoch == own ? parts_ : others).push_back(std::move(part));
  return others;
}

bool Supply::Agrees() const {
  Fingerprints all(offers_);
  for (const Part& part : parts_) all.Add(part.offer);
  return all.agree();
}

std::optional<uint64_t> Supply::fingerprint() const {
  if (!offers_.empty()) return offers_.begin()->second.options_fingerprint();
  if (!parts_.empty()) return parts_[0].offer.options_fingerprint();
  return std::nullopt;
}

int64_t Supply::held() const {
  int64_t held = 0;
  for (const Part& part : parts_) held += static_cast<int64_t>(part.left());
  return held;
}

int64_t Supply::Least() const {
  const bool has_fallback = std::ranges::any_of(offers_, [](const auto& entry) {
    return entry.second.fallback_weight() > 0 || entry.second.has_epoch();
  });
  const bool may_be_short = request_.has_at_least() && !offers_.empty() && !has_fallback;
  return may_be_short ? request_.at_least() : request_.slices();
}

bool Supply::Suffices() const { return held() >= Least() && Agrees(); }

int64_t Supply::Shortfall() const {
  int64_t lacks = Least() - held();
  for (const auto& [shard, offer] : offers_) lacks -= offer.held_back() ? 0 : offer.fresh_queued();
  return lacks;
}

std::optional<Plan> Supply::MakePlan(absl::FunctionRef<double()> uniform) const {
  const int64_t slices = request_.slices() - held();
  if (slices <= 0 || !Agrees()) return std::nullopt;
  std::vector<v1::Offer> offers;
  offers.reserve(offers_.size());
  for (const auto& [shard, offer] : offers_) offers.push_back(offer);
  const Demand demand{slices, fresh(), std::max<int64_t>(Least() - held(), 1), epoch()};
  const auto shares = Split(offers, demand, uniform);
  if (!shares) return std::nullopt;
  Plan plan;
  for (auto share = shares->begin(); const auto& [shard, offer] : offers_) {
    if (share->slices > 0) plan[shard] = *share;
    ++share;
  }
  return plan;
}

std::optional<uint64_t> Supply::epoch() const {
  if (request_.has_epoch()) return request_.epoch();
  if (!parts_.empty()) {
    return std::ranges::min_element(parts_, {}, [](const Part& part) { return part.batch.epoch; })
        ->batch.epoch;
  }
  std::optional<uint64_t> highest;
  for (const auto& [shard, offer] : offers_) {
    if (offer.has_epoch()) highest = std::max({highest.value_or(0), offer.epoch(), begun_});
  }
  return highest;
}

bool Supply::IsEpochOver() const {
  const std::optional<uint64_t> own = epoch();
  if (!own || offers_.empty() || !Agrees()) return false;
  bool has_begun = !parts_.empty();
  for (const auto& [shard, offer] : offers_) {
    if (UnitsLeft(offer, *own) > 0) return false;
    has_begun = has_begun || offer.epoch() >= *own;
  }
  return has_begun;
}

bool Supply::CanBeginEpoch() const {
  return std::ranges::any_of(offers_,
                             [&](const auto& entry) { return CanBeginEpoch(entry.second); });
}

bool Supply::CanBeginEpoch(const v1::Offer& offer) const {
  return offer.fallback_weight() > 0 && !(fresh() && offer.held_back());
}

}  // namespace replayring::client
