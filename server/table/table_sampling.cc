// The half of Table that serves samplers.

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/limits.h"
#include "server/table/table.h"

namespace replayring {

absl::Status Table::CheckRequest(const SampleRequest& request) const {
  RR_RETURN_IF_ERROR(CheckSlices(request.slices));
  if (!request.fresh && options_.fallback() == v1::FALLBACK_NONE) {
    return Error(Reason::kBadRequest,
                 "fresh=False needs a fallback, but the table has fallback=\"none\"");
  }
  if (request.max_fresh.value_or(0) < 0) {
    return Error(Reason::kBadRequest, "max_fresh must not be negative");
  }
  const double beta = request.priority_beta.value_or(0);
  if (!std::isfinite(beta) || beta < 0) {
    return Error(Reason::kBadRequest, "beta must be finite and not negative, but is ", beta);
  }
  if (request.priority_beta && options_.fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "beta needs a table with fallback=\"priority\"");
  }
  return absl::OkStatus();
}

std::string Table::DescribeSampleWait(const SampleRequest& request) const {
  if (request.fresh && !pacer_.AdmitsSample()) return pacer_.DescribeSampleWait();
  if (options_.fallback() == v1::FALLBACK_NONE) {
    return absl::StrCat(request.slices, " fresh windows; ", store_.sampler().fresh_queued(),
                        " are queued");
  }
  if (store_.size() == 0) return "records; the table is empty";
  return absl::StrCat("a trajectory of at least ", options_.slice_len(), " records; the table has ",
                      store_.size(), " records, all in shorter ones");
}

absl::Status Table::AdmitOrPark(const SampleRequest& request,
                                const std::shared_ptr<Waiter>& waiter) {
  if (AdmitsSample(request.slices, request.fresh)) return absl::OkStatus();
  samplers_.Park(waiter, request.fresh ? request.slices : -request.slices);
  return Error(Reason::kTimeout, DescribeSampleWait(request));
}

void Table::ObserveAges(const Choice& choice) {
  // Of a large batch, evenly spaced slices stand for the others.
  constexpr size_t kMaxObserved = 32;
  const size_t count = choice.slices.size();
  const size_t step = (count + kMaxObserved - 1) / kMaxObserved;
  const int64_t now = environment_.now_micros();
  for (size_t i = 0; i < count; i += step) {
    const Slice& slice = choice.slices[i];
    const int64_t age = store_.AtSlot(slice.stream).arrivals.AgeMicros(slice.records.stop - 1, now);
    ages_.Add(static_cast<double>(age) / 1e6, std::min(step, count - i));
  }
}

AgeHistogram Table::SampledAges() const {
  const MutexLock lock(mutex_);
  return ages_;
}

v1::Offer Table::OfferLocked() const {
  v1::Offer offer;
  offer.set_fresh_queued(store_.sampler().fresh_queued());
  offer.set_fallback_weight(store_.sampler().fallback_weight());
  offer.set_smallest_weight(store_.sampler().smallest_weight());
  offer.set_held_back(!pacer_.AdmitsSample());
  if (const std::optional<double> allowance = pacer_.Allowance()) offer.set_allowance(*allowance);
  offer.set_generation(store_.numbering().first_id + clears_);
  offer.set_priority_beta(options_.priority_beta());
  offer.set_options_fingerprint(fingerprint_);
  if (store_.schema() != nullptr) offer.set_schema_fingerprint(store_.schema()->fingerprint);
  return offer;
}

v1::Offer Table::Offer() const {
  const MutexLock lock(mutex_);
  return OfferLocked();
}

absl::StatusOr<Table::Gathered> Table::Take(const SampleRequest& request, const BatchPlan& plan,
                                            Wakeups& wakeups) {
  const MemoryBudget& budget = environment_.pool.budget();
  Gathered taken;
  RR_ASSIGN_OR_RETURN(taken.reserved, budget.ReserveReply(plan.copied_bytes()));
  const double beta = request.priority_beta.value_or(options_.priority_beta());
  const int64_t max_fresh = request.fresh ? request.max_fresh.value_or(request.slices) : 0;
  taken.choice = store_.sampler().Choose(request.slices, max_fresh, beta, state_.random);
  RR_ASSIGN_OR_RETURN(taken.columns, store_.Gather(plan.stored_fields(), taken.choice.slices,
                                                   plan.padded() ? options_.slice_len() : 0));
  if (const size_t text = CopiedTextBytes(taken.columns); text > 0) {
    taken.reserved = {};
    RR_ASSIGN_OR_RETURN(taken.reserved, budget.ReserveReply(plan.copied_bytes() + text));
  }
  taken.slices = store_.Describe(taken.choice);
  if (request.fresh) {
    store_.sampler().Consume(taken.choice);
    for (const Slice& slice : taken.choice.slices) pacer_.CountSampled(slice.records.size());
    state_.fresh_served += taken.choice.fresh;
    state_.fallback_served += request.slices - taken.choice.fresh;
    if (environment_.tracks_ages) ObserveAges(taken.choice);
    if (AdmitsWrite()) writers_.WakeAll(wakeups);
  }
  if (request.max_fresh) taken.offer = OfferLocked();
  return taken;
}

absl::StatusOr<Batch> Table::Sample(const SampleRequest& request,
                                    const std::shared_ptr<Waiter>& waiter, Wakeups& wakeups) {
  RR_RETURN_IF_ERROR(CheckRequest(request));
  std::optional<BatchPlan> plan;
  std::optional<Gathered> taken;
  // A second round is needed only if the table's first write lands during the first.
  while (!taken) {
    if (auto known = schema()) {
      RR_ASSIGN_OR_RETURN(plan, BatchPlan::Create(std::move(known), options_, request));
    }
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(retired_);
    RR_RETURN_IF_ERROR(AdmitOrPark(request, waiter));
    if (plan) {
      RR_ASSIGN_OR_RETURN(taken, Take(request, *plan, wakeups));
    }
  }
  RR_ASSIGN_OR_RETURN(TensorDict records,
                      plan->Build(std::move(taken->columns), taken->choice.slices));
  return Batch{std::move(records), std::move(taken->slices), std::move(taken->reserved),
               std::move(taken->offer), plan->compressed()};
}

absl::Status Table::AwaitSample(const SampleRequest& request,
                                const std::shared_ptr<Waiter>& waiter) {
  RR_RETURN_IF_ERROR(CheckRequest(request));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(retired_);
  return AdmitOrPark(request, waiter);
}

}  // namespace replayring
