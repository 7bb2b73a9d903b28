#include "client/cpp/gatherer.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/placement.h"
#include "client/cpp/split.h"
#include "common/base/limits.h"

namespace replayring::client {
namespace {

// After a pause this long, another round trip costs little and the offers may be far off.
constexpr absl::Duration kOfferLifetime = absl::Seconds(1);
constexpr absl::Duration kPoll = absl::Milliseconds(500);

using Plan = std::map<size_t, Share>;

// Requests of one kind can use each other's slices.
std::string KindOf(v1::SampleRequest request) {
  request.clear_slices();
  request.clear_priority_beta();
  return request.SerializeAsString();
}

}  // namespace

// One call of a Gatherer. The parts that it does not use are kept for the next.
class Gatherer::Attempt {
 public:
  Attempt(Gatherer& owner, Shards& shards, const v1::SampleRequest& request,
          const CallOptions& options)
      : owner_(owner),
        shards_(shards),
        request_(request),
        options_(options),
        kind_(KindOf(request)) {
    const MutexLock lock(owner_.mutex_);
    if (auto kept = owner_.kept_.extract(kind_)) parts_ = std::move(kept.mapped());
    offers_ = owner_.offers_;
    has_offers_ = absl::Now() < owner_.offered_at_ + kOfferLifetime;
  }
  ~Attempt() { owner_.Keep(kind_, std::move(parts_)); }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  absl::StatusOr<Batch> Sample(RecycledBuffers* buffers) {
    RR_RETURN_IF_ERROR(CheckSlices(request_.slices()));
    bool is_current = !has_offers_;
    if (is_current) RR_RETURN_IF_ERROR(Exchange({}));
    for (Backoff backoff;; is_current = true) {
      RR_RETURN_IF_ERROR(Fill());
      if (Lacks() <= 0) return Finish(buffers);
      if (is_current && absl::Now() >= options_.deadline) return Obstacle();
      if (is_current) Wait(backoff.Next());
      RR_RETURN_IF_ERROR(Exchange({}));
    }
  }

  absl::StatusOr<bool> CanSample() {
    for (Backoff backoff;; Wait(backoff.Next())) {
      RR_RETURN_IF_ERROR(Exchange({}));
      if (!offers_.empty()) return Lacks() <= 0 || MakePlan().has_value();
      if (absl::Now() >= options_.deadline) return Obstacle();
    }
  }

 private:
  bool fresh() const { return !request_.has_fresh() || request_.fresh(); }

  int64_t Lacks() const {
    int64_t lacks = request_.slices();
    for (const Part& part : parts_) lacks -= static_cast<int64_t>(part.left());
    return lacks;
  }

  std::optional<Plan> MakePlan() {
    std::vector<v1::Offer> offers;
    offers.reserve(offers_.size());
    for (const auto& [shard, offer] : offers_) offers.push_back(offer);
    const MutexLock lock(owner_.mutex_);
    auto* random = &owner_.random_;
    const auto shares = Split(offers, Lacks(), fresh(), [random] {
      return static_cast<double>((*random)() >> 11) * 0x1p-53;
    });
    if (!shares) return std::nullopt;
    Plan plan;
    for (auto share = shares->begin(); const auto& [shard, offer] : offers_) {
      if (share->slices > 0) plan[shard] = *share;
      ++share;
    }
    return plan;
  }

  // Tops the parts up. A shard that fails loses its offer, and so is not in the next plan.
  absl::Status Fill() {
    for (size_t tries = 0; tries <= shards_.size() && Lacks() > 0; ++tries) {
      const std::optional<Plan> plan = MakePlan();
      if (!plan) break;
      RR_RETURN_IF_ERROR(Exchange(*plan));
    }
    return absl::OkStatus();
  }

  FanOut::Call OfferCall(int64_t slices, std::optional<absl::Duration> wait = {}) const {
    v1::CanSampleRequest request;
    request.set_table(request_.table());
    request.set_slices(slices);
    request.set_fresh(fresh());
    if (wait) request.set_timeout_seconds(absl::ToDoubleSeconds(*wait));
    return {"CanSample", Seal(request)};
  }

  FanOut::Call PartCall(const Share& share) const {
    v1::SampleRequest request = request_;
    request.set_slices(share.slices);
    request.set_max_fresh(share.max_fresh);
    request.set_timeout_seconds(0);
    const auto keep = [owner = owner_.shared_from_this(), kind = kind_](const Rope& reply) {
      if (absl::StatusOr<Part> part = Part::Decode(reply); part.ok())
        owner->Keep(kind, {*std::move(part)});
    };
    return {.method = "Sample", .request = Seal(request), .take_late_reply = keep};
  }

  // Returns what keeps the shard from giving more.
  absl::Status Receive(size_t shard, const absl::StatusOr<Rope>& reply, bool is_part) {
    RR_RETURN_IF_ERROR(reply.status());
    if (is_part) {
      RR_ASSIGN_OR_RETURN(Part part, Part::Decode(*reply));
      // By shard and not as they come, so that a seed repeats its batches.
      const auto place = std::ranges::find_if(parts_, [&](const Part& held) {
        return held.offer.generation() > part.offer.generation();
      });
      offers_[shard] = parts_.insert(place, std::move(part))->offer;
      return Error(Reason::kTimeout, "timed out waiting for a batch");
    }
    v1::CanSampleResponse answer;
    RR_RETURN_IF_ERROR(ParseReply(*reply, answer).status());
    offers_[shard] = answer.offer();
    return Error(Reason::kTimeout, "timed out waiting for ",
                 answer.can_sample() ? "a batch" : answer.waiting_for());
  }

  // Asks each shard for its part, or else for its offer.
  absl::Status Exchange(const Plan& plan) {
    const Shards::Connections connections = shards_.connections();
    reasons_.clear();
    offers_.clear();
    const absl::Time asked_at = absl::Now();
    const uint64_t expiries = [&] {
      const MutexLock lock(owner_.mutex_);
      return owner_.expiries_;
    }();
    {
      FanOut fan_out(shards_.workers(), options_.canceller);
      for (size_t shard = 0; shard < connections.size(); ++shard) {
        reasons_.push_back(Silence(connections[shard]->address()));
        if (connections[shard]->presence().overdue > 0) continue;
        fan_out.Start(
            shard, connections[shard],
            plan.contains(shard) ? PartCall(plan.at(shard)) : OfferCall(request_.slices()));
      }
      while (const std::optional<FanOut::Outcome> outcome = fan_out.Next()) {
        reasons_[outcome->shard] =
            Receive(outcome->shard, outcome->reply, plan.contains(outcome->shard));
      }
    }
    if (options_.canceller != nullptr && options_.canceller->cancelled())
      return absl::CancelledError();
    {
      const MutexLock lock(owner_.mutex_);
      if (owner_.expiries_ == expiries) {
        owner_.offers_ = offers_;
        owner_.offered_at_ = asked_at;
      }
    }
    return Mend();
  }

  bool Agree() const {
    std::set<uint64_t> options;
    std::set<uint64_t> schemas = {0};
    const auto note = [&](const v1::Offer& offer) {
      options.insert(offer.options_fingerprint());
      schemas.insert(offer.schema_fingerprint());
    };
    for (const auto& [shard, offer] : offers_) note(offer);
    for (const Part& part : parts_) note(part.offer);
    return options.size() <= 1 && schemas.size() <= 2;
  }

  // Acts on what the last exchange showed: a longer list of shards, a table that was cleared, or
  // shards that lack the table or disagree on it.
  absl::Status Mend() {
    const auto has_grown = [](const absl::Status& reason) {
      return ReasonOf(reason) == Reason::kShardsChanged;
    };
    for (const absl::Status& reason : reasons_) {
      const bool is_expected =
          absl::IsNotFound(reason) || absl::IsDeadlineExceeded(reason) || IsTransient(reason);
      if (!is_expected && !has_grown(reason)) return reason;
    }
    if (std::ranges::any_of(reasons_, has_grown)) {
      RR_RETURN_IF_ERROR(shards_.Refresh(options_.deadline).status());
      return Exchange({});
    }
    if (std::ranges::any_of(reasons_, IsAbsence)) shards_.Reconsider();
    std::erase_if(parts_, [&](const Part& part) {
      const auto offer = offers_.find(part.offer.generation() >> kShardShift);
      return offer != offers_.end() && offer->second.generation() != part.offer.generation();
    });
    const bool agree = Agree();
    if (agree && std::ranges::none_of(reasons_, absl::IsNotFound)) return absl::OkStatus();
    {
      const MutexLock lock(owner_.mutex_);
      if (agree && !offers_.empty() && absl::Now() < owner_.mended_at_ + absl::Seconds(1))
        return absl::OkStatus();
      owner_.mended_at_ = absl::Now();
      owner_.offered_at_ = absl::InfinitePast();
    }
    if (!agree) {
      // If they agree by now, the table has been replaced and these may be the old one's.
      parts_.clear();
      offers_.clear();
    }
    return DescribeTable(shards_, request_.table(), options_.deadline).status();
  }

  // Until a shard has more to offer, or for a while.
  void Wait(absl::Duration pause) {
    const absl::Duration left = std::max(options_.deadline - absl::Now(), absl::ZeroDuration());
    if (offers_.empty() || MakePlan()) return absl::SleepFor(std::min(pause, left));
    // For the shards to make up what is lacking, one must gain at least its share of that.
    int64_t lacks = Lacks();
    for (const auto& [shard, offer] : offers_)
      lacks -= offer.held_back() ? 0 : offer.fresh_queued();
    const int64_t gain = std::max<int64_t>((lacks - 1) / std::ssize(offers_) + 1, 1);
    FanOut fan_out(shards_.workers(), options_.canceller);
    for (const auto& [shard, offer] : offers_) {
      const int64_t slices = std::min(offer.fresh_queued() + gain, request_.slices());
      if (const auto connection = shards_.At(shard); connection.ok()) {
        fan_out.Start(shard, *connection, OfferCall(slices, std::min(kPoll, left)));
      }
    }
    fan_out.Next();
    fan_out.Abort();
  }

  // The error for a call that ran out of time. It prefers a shard that is out of room, and names
  // one that is away only if all are.
  absl::Status Obstacle() const {
    const auto reason = std::ranges::min_element(reasons_, {}, [](const absl::Status& status) {
      return std::tuple(IsAbsence(status), !IsTransient(status));
    });
    if (ReasonOf(*reason) != Reason::kTimeout) return *reason;
    return Error(Reason::kTimeout, reason->message(), " (on shard ", reason - reasons_.begin(),
                 "; the others have no batch either",
                 std::ranges::any_of(reasons_, IsAbsence) ? ", or are away)" : ")");
  }

  absl::StatusOr<Batch> Finish(RecycledBuffers* buffers) {
    JoinOptions join{
        static_cast<size_t>(request_.slices()), std::numeric_limits<double>::infinity(),
        request_.has_priority_beta() ? request_.priority_beta() : parts_[0].offer.priority_beta(),
        buffers};
    for (const auto& [shard, offer] : offers_) {
      if (offer.smallest_weight() > 0)
        join.smallest_weight = std::min(join.smallest_weight, offer.smallest_weight());
    }
    std::mt19937_64 random([&] {
      const MutexLock lock(owner_.mutex_);
      return owner_.random_();
    }());
    RR_ASSIGN_OR_RETURN(Batch batch, Join(parts_, join, random));
    const Shards::Connections connections = shards_.connections();
    for (size_t shard = 0; shard < connections.size(); ++shard) {
      if (connections[shard]->presence().away) batch.missing_shards.push_back(shard);
    }
    return batch;
  }

  Gatherer& owner_;
  Shards& shards_;
  const v1::SampleRequest& request_;
  const CallOptions options_;
  const std::string kind_;
  std::vector<Part> parts_;
  Offers offers_;
  bool has_offers_;
  // For each shard, why it gave no more.
  std::vector<absl::Status> reasons_;
};

Gatherer::Gatherer(const v1::TableOptions& options)
    : random_(options.has_seed() ? options.seed() : std::random_device()()) {}

absl::StatusOr<Batch> Gatherer::Sample(Shards& shards, const v1::SampleRequest& request,
                                       const CallOptions& options, RecycledBuffers* buffers) {
  return Attempt(*this, shards, request, options).Sample(buffers);
}

absl::StatusOr<bool> Gatherer::CanSample(Shards& shards, const v1::SampleRequest& request,
                                         absl::Time deadline) {
  return Attempt(*this, shards, request, {deadline}).CanSample();
}

void Gatherer::Expire() {
  const MutexLock lock(mutex_);
  offered_at_ = absl::InfinitePast();
  ++expiries_;
}

void Gatherer::Note(size_t shard, const v1::Offer& offer) {
  const MutexLock lock(mutex_);
  if (offers_.contains(shard)) offers_[shard] = offer;
}

void Gatherer::Keep(const std::string& kind, std::vector<Part> parts) {
  const MutexLock lock(mutex_);
  for (Part& part : parts) {
    if (part.left() > 0) kept_[kind].push_back(std::move(part));
  }
}

}  // namespace replayring::client
