#include "client/cpp/gatherer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/agreement.h"
#include "client/cpp/exchange.h"
#include "client/cpp/leased_parts.h"
#include "client/cpp/table_info.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"

namespace replayring::client {
namespace {

// After a pause this long, another round trip costs little and the offers may be far off.
constexpr absl::Duration kOfferLifetime = absl::Seconds(1);
// A learner that changes gamma at each call never asks for the same kind of request again.
constexpr size_t kMaxKeptKinds = 16;

// Requests of one kind can use each other's slices.
std::string KindOf(v1::SampleRequest request) {
  request.clear_slices();
  request.clear_at_least();
  request.clear_epoch();
  request.clear_priority_beta();
  request.clear_min_version();
  return request.SerializeAsString();
}

uint64_t SeedOf(const v1::TableOptions& options) {
  return options.has_seed() ? options.seed() : std::random_device()();
}

absl::Status CheckCounts(const v1::SampleRequest& request) {
  RR_RETURN_IF_ERROR(CheckSlices(request.slices()));
  if (!request.has_at_least()) return absl::OkStatus();
  if (request.at_least() >= 1 && request.at_least() <= request.slices()) return absl::OkStatus();
  return Error(Reason::kBadRequest, "at_least must be from 1 to the number of slices, ",
               request.slices(), ", but is ", request.at_least());
}

}  // namespace

// One call of a Gatherer. The parts that it does not use are kept for the next, unless they
// have leases.
class Gatherer::Attempt {
 public:
  Attempt(Gatherer& owner, Shards& shards, Leases& leases, const v1::SampleRequest& request,
          const CallOptions& options, bool begins_epochs)
      : owner_(owner),
        shards_(shards),
        request_(request),
        options_(options),
        begins_epochs_(begins_epochs),
        kind_(KindOf(request)),
        supply_(request),
        leased_(leases, {request.table(), request.view()}) {
    const MutexLock lock(owner_.mutex_);
    has_offers_ = absl::Now() < owner_.offered_at_ + kOfferLifetime;
    if (has_offers_) supply_.offers() = owner_.offers_;
    known_ = owner_.known_;
  }
  ~Attempt() {
    GiveBack();
    owner_.Keep(kind_, std::move(supply_.parts()));
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  absl::StatusOr<Batch> Sample(RecycledBuffers* buffers) {
    RR_RETURN_IF_ERROR(CheckCounts(request_));
    RR_RETURN_IF_ERROR(TakeKeptParts());
    bool is_current = !has_offers_ || IsNews();
    if (is_current) RR_RETURN_IF_ERROR(Exchange({}));
    bool may_hurry = true;
    for (Backoff backoff;; is_current = true) {
      RR_RETURN_IF_ERROR(Fill());
      if (supply_.Suffices()) return Finish(buffers);
      bool waits = is_current;
      if (IsEpochOver()) {
        if (supply_.held() > 0) return Finish(buffers);
        if (request_.has_epoch())
          return Batch{
              .missing_shards = MissingShards(), .epoch = request_.epoch(), .ends_epoch = true};
        if (supply_.CanBeginEpoch()) {
          supply_.BeginNextEpoch();
          // Only once, since other learners may empty each epoch before this one gets a part.
          if (std::exchange(may_hurry, false)) waits = false;
        }
      }
      if (waits && absl::Now() >= options_.deadline) return ObstacleOf(supply_, reasons_);
      if (waits) Wait(backoff.Next());
      RR_RETURN_IF_ERROR(Exchange({}));
    }
  }

  absl::StatusOr<bool> CanSample() {
    for (Backoff backoff;; Wait(backoff.Next())) {
      RR_RETURN_IF_ERROR(Exchange({}));
      if (supply_.Suffices() || MakePlan()) return true;
      if (supply_.IsEpochOver()) return supply_.held() > 0 || supply_.CanBeginEpoch();
      if (!supply_.offers().empty()) return false;
      if (absl::Now() >= options_.deadline) return ObstacleOf(supply_, reasons_);
    }
  }

 private:
  bool IsEpochOver() const { return has_all_offers_ && supply_.IsEpochOver(); }

  void GiveBack() {
    if (leased_.GiveBack(supply_.parts())) owner_.Expire();
  }

  // Parts that came late may be the last of their epoch, so each exchange looks for them.
  absl::Status TakeKeptParts() {
    std::vector<Part> kept = owner_.TakeKept(kind_);
    if (request_.has_min_version() && !kept.empty()) {
      RR_RETURN_IF_ERROR(AddUnlessStale(std::move(kept)));
    } else {
      for (Part& part : kept) supply_.Add(std::move(part));
    }
    if (!reasons_.empty()) supply_.DropOutdated();
    owner_.Keep(kind_, supply_.SetAsideOtherEpochs());
    return absl::OkStatus();
  }

  // Kept parts may have been drawn for a lower min_version. Those that cannot be judged stay kept,
  // and the shards give the error for a NaN or for a view without a version key.
  absl::Status AddUnlessStale(std::vector<Part> kept) {
    const absl::StatusOr<Key> key = owner_.VersionKeyFor(shards_, request_, options_.deadline);
    const bool can_judge = key.ok() && !key->empty() && !std::isnan(request_.min_version());
    for (Part& part : kept) {
      if (const Tensor* versions = can_judge ? part.batch.data.FindTensor(*key) : nullptr) {
        for (Part& run : WithoutStale(part, *versions, request_.min_version()))
          supply_.Add(std::move(run));
      } else {
        owner_.Keep(kind_, {std::move(part)});
      }
    }
    return key.status();
  }

  std::optional<Plan> MakePlan() {
    const MutexLock lock(owner_.mutex_);
    auto* random = &owner_.random_;
    return supply_.MakePlan([random] { return static_cast<double>((*random)() >> 11) * 0x1p-53; });
  }

  // Tops the parts up. A shard that fails loses its offer, and so is not in the next plan.
  absl::Status Fill() {
    for (size_t tries = 0; tries <= shards_.size(); ++tries) {
      const std::optional<Plan> plan = MakePlan();
      if (!plan) break;
      RR_RETURN_IF_ERROR(Exchange(*plan));
    }
    return absl::OkStatus();
  }

  absl::Status Exchange(const Plan& plan, bool names_epoch = true) {
    const absl::Time asked_at = absl::Now();
    const uint64_t expiries = [&] {
      const MutexLock lock(owner_.mutex_);
      return owner_.expiries_;
    }();
    const auto keep = [owner = owner_.shared_from_this(), kind = kind_](Part part) {
      owner->Keep(kind, {std::move(part)});
    };
    const uint64_t epoch = begins_epochs_ && names_epoch ? supply_.epoch().value_or(0) : 0;
    reasons_ = ExchangeWith(shards_, plan, {epoch, options_.canceller, keep}, supply_);
    leased_.Hold(supply_.parts());
    if (options_.canceller != nullptr && options_.canceller->cancelled())
      return absl::CancelledError();
    // The epoch may come from offers that were made before the view lost its epochs.
    if (epoch != 0 && !request_.has_epoch() &&
        std::ranges::any_of(reasons_, absl::IsInvalidArgument) &&
        !std::exchange(has_doubted_epochs_, true)) {
      return Exchange({}, /*names_epoch=*/false);
    }
    RR_RETURN_IF_ERROR(TakeKeptParts());
    const absl::StatusOr<bool> asks_again = Mend();
    {
      const MutexLock lock(owner_.mutex_);
      if (owner_.expiries_ == expiries) {
        owner_.offers_ = supply_.offers();
        const bool are_sound = asks_again.ok() && !*asks_again && supply_.Agrees();
        owner_.offered_at_ = are_sound ? asked_at : absl::InfinitePast();
      }
    }
    RR_RETURN_IF_ERROR(asks_again.status());
    return *asks_again ? Exchange({}) : absl::OkStatus();
  }

  // Acts on what the last exchange showed: a longer list of shards, a view that is new or altered,
  // or shards that lack it or disagree on it. Returns whether to ask for the offers again.
  absl::StatusOr<bool> Mend() {
    has_all_offers_ = true;
    for (size_t shard = 0; shard < reasons_.size(); ++shard) {
      const absl::Status& reason = reasons_[shard];
      if (supply_.offers().contains(shard) || absl::IsNotFound(reason) || IsAbsence(reason))
        continue;
      has_all_offers_ = false;
      if (!absl::IsDeadlineExceeded(reason) && !IsTransient(reason) && !HasGrown(reason))
        return reason;
    }
    if (std::ranges::any_of(reasons_, HasGrown)) {
      RR_RETURN_IF_ERROR(shards_.Refresh(options_.deadline).status());
      return true;
    }
    if (std::ranges::any_of(reasons_, IsAbsence)) shards_.Reconsider();
    const bool is_news = IsNews();
    const bool mends = std::ranges::any_of(reasons_, absl::IsNotFound) &&
                       (supply_.offers().empty() || owner_.IsMendingDue());
    if (!is_news && !mends && supply_.Agrees()) return false;
    RR_RETURN_IF_ERROR(Describe());
    // Asking again gets the offers of the shards that were mended. It also shows that the view was
    // not altered between the offers and the description.
    return supply_.Agrees() && (is_news || !supply_.offers().empty());
  }

  // Whether the offers show that the view was altered, cleared or made anew since it was described.
  bool IsNews() const {
    const std::optional<uint64_t> fingerprint = supply_.fingerprint();
    if (fingerprint && fingerprint != known_.fingerprint) return true;
    return std::ranges::any_of(supply_.offers(), [&](const auto& entry) {
      const auto known = known_.generations.find(entry.first);
      return known == known_.generations.end() || known->second != entry.second.generation();
    });
  }

  absl::Status Describe() {
    RR_RETURN_IF_ERROR(
        DescribeView(shards_, request_.table(), request_.view(), options_.deadline).status());
    known_.fingerprint = supply_.Agrees() ? supply_.fingerprint() : std::nullopt;
    for (const auto& [shard, offer] : supply_.offers())
      known_.generations[shard] = offer.generation();
    const MutexLock lock(owner_.mutex_);
    owner_.known_ = known_;
    if (std::ranges::any_of(reasons_, absl::IsNotFound)) owner_.mended_at_ = absl::Now();
    return absl::OkStatus();
  }

  // Waits until a shard has more to offer, or for a while.
  void Wait(absl::Duration pause) {
    // Leased parts go back first, or two learners could each hold what the other lacks.
    GiveBack();
    const absl::Duration left = std::max(options_.deadline - absl::Now(), absl::ZeroDuration());
    if (MakePlan() || !AwaitOffers(shards_, supply_, left, options_.canceller))
      absl::SleepFor(std::min(pause, left));
  }

  absl::StatusOr<Batch> Finish(RecycledBuffers* buffers) {
    std::vector<Part>& parts = supply_.parts();
    JoinOptions join{
        static_cast<size_t>(request_.slices()), std::numeric_limits<double>::infinity(),
        request_.has_priority_beta() ? request_.priority_beta() : parts[0].offer.priority_beta(),
        buffers};
    for (const auto& [shard, offer] : supply_.offers()) {
      if (offer.smallest_weight() > 0)
        join.smallest_weight = std::min(join.smallest_weight, offer.smallest_weight());
    }
    std::mt19937_64 random([&] {
      const MutexLock lock(owner_.mutex_);
      return owner_.random_();
    }());
    RR_ASSIGN_OR_RETURN(Batch batch, Join(parts, join, random));
    leased_.HandOver(batch);
    batch.epoch = supply_.epoch();
    batch.ends_epoch = supply_.held() == 0 && IsEpochOver();
    batch.missing_shards = MissingShards();
    return batch;
  }

  std::vector<size_t> MissingShards() const {
    std::vector<size_t> missing;
    const Shards::Connections connections = shards_.connections();
    for (size_t shard = 0; shard < connections.size(); ++shard) {
      if (connections[shard]->presence().away) missing.push_back(shard);
    }
    return missing;
  }

  Gatherer& owner_;
  Shards& shards_;
  const v1::SampleRequest& request_;
  const CallOptions options_;
  const bool begins_epochs_;
  const std::string kind_;
  Supply supply_;
  LeasedParts leased_;
  Known known_;
  // Whether it began with the offers of an earlier call.
  bool has_offers_;
  // In the last exchange, each shard made an offer, was away, or lacked the view.
  bool has_all_offers_ = false;
  bool has_doubted_epochs_ = false;
  // For each shard, why it gave no more.
  std::vector<absl::Status> reasons_;
};

Gatherer::Gatherer(const v1::TableOptions& options)
    : has_lease_(options.has_lease()), random_(SeedOf(options)) {}

absl::StatusOr<Batch> Gatherer::Sample(Shards& shards, Leases& leases,
                                       const v1::SampleRequest& request, const CallOptions& options,
                                       RecycledBuffers* buffers) {
  if (request.has_min_version() && !request.keys().empty() && !has_lease_)
    RR_RETURN_IF_ERROR(VersionKeyFor(shards, request, options.deadline).status());
  return Attempt(*this, shards, leases, request, options, /*begins_epochs=*/true).Sample(buffers);
}

absl::StatusOr<bool> Gatherer::CanSample(Shards& shards, Leases& leases,
                                         const v1::SampleRequest& request, absl::Time deadline) {
  return Attempt(*this, shards, leases, request, {deadline}, /*begins_epochs=*/false).CanSample();
}

absl::StatusOr<Key> Gatherer::VersionKeyFor(Shards& shards, const v1::SampleRequest& request,
                                            absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(const v1::TableInfo info,
                      DescribeView(shards, request.table(), request.view(), deadline));
  const v1::TableOptions& options = *FindOptions(info, request.view());
  has_lease_ = options.has_lease();
  Key key = DecodeKey(options.version_key());
  const auto selects = [&](const v1::Key& node) { return StartsWith(key, DecodeKey(node)); };
  if (options.has_lease() || key.empty() || request.keys().empty() ||
      std::ranges::any_of(request.keys(), selects))
    return key;
  return Error(Reason::kBadRequest,
               "over shards or a gateway, min_version must see the versions of the units that a "
               "call has left over: include the version key in keys, or give view ",
               Quote(request.view()), " a lease");
}

void Gatherer::Reseed(const v1::TableOptions& options) {
  const MutexLock lock(mutex_);
  random_.seed(SeedOf(options));
}

void Gatherer::Expire() {
  const MutexLock lock(mutex_);
  offered_at_ = absl::InfinitePast();
  ++expiries_;
}

size_t Gatherer::KeptBytes() {
  const MutexLock lock(mutex_);
  size_t bytes = 0;
  for (const Kept& kept : kept_) {
    for (const Part& part : kept.parts) bytes += part.reply_bytes;
  }
  return bytes;
}

size_t Gatherer::DropKept() {
  const MutexLock lock(mutex_);
  size_t slices = 0;
  for (const Kept& kept : std::exchange(kept_, {})) {
    for (const Part& part : kept.parts) slices += part.left();
  }
  return slices;
}

void Gatherer::Note(size_t shard, const v1::Offer& offer) {
  const MutexLock lock(mutex_);
  if (offers_.contains(shard)) offers_[shard] = offer;
}

bool Gatherer::IsMendingDue() {
  const MutexLock lock(mutex_);
  return absl::Now() >= mended_at_ + absl::Seconds(1);
}

std::vector<Part> Gatherer::TakeKept(const std::string& kind) {
  const MutexLock lock(mutex_);
  const auto kept = std::ranges::find(kept_, kind, &Kept::kind);
  if (kept == kept_.end()) return {};
  std::vector<Part> parts = std::move(kept->parts);
  kept_.erase(kept);
  return parts;
}

void Gatherer::Keep(const std::string& kind, std::vector<Part> parts) {
  std::erase_if(parts, [](const Part& part) { return part.left() == 0 || part.is_leased(); });
  if (parts.empty()) return;
  const MutexLock lock(mutex_);
  auto kept = std::ranges::find(kept_, kind, &Kept::kind);
  if (kept == kept_.end()) kept = kept_.insert(kept, {kind, {}});
  for (Part& part : parts) kept->parts.push_back(std::move(part));
  if (kept_.size() > kMaxKeptKinds) kept_.erase(kept_.begin());
}

}  // namespace replayring::client
