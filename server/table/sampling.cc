#include "server/table/sampling.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "common/base/limits.h"
#include "server/records/record_reader.h"
#include "server/schema/options.h"
#include "server/table/batch_in_progress.h"
#include "server/table/leasing.h"

namespace replayring {
namespace {

// Of choosing and listing a slice, as StepLock counts it.
constexpr size_t kCostOfChoosing = 3;
// A batch that costs no more is taken in one go, without a turn.
constexpr size_t kShortSampleCost = 4 * StepLock::kStepCost;
// Far beyond any run, and far from wrapping around.
constexpr uint64_t kMaxEpochNumber = uint64_t{1} << 53;

absl::Status CheckRequest(const v1::TableOptions& options, const SampleRequest& request) {
  RR_RETURN_IF_ERROR(CheckSlices(request.slices));
  if (!request.fresh && options.fallback() == v1::FALLBACK_NONE) {
    return Error(Reason::kBadRequest,
                 "fresh=False needs a fallback, but the table has fallback=\"none\"");
  }
  if (request.max_fresh.value_or(0) < 0) {
    return Error(Reason::kBadRequest, "max_fresh must not be negative");
  }
  if (const int64_t least = request.at_least.value_or(1); least < 1 || least > request.slices) {
    return Error(Reason::kBadRequest, "at_least must be from 1 to the ", request.slices,
                 " slices that are asked for, but is ", least);
  }
  if (request.epoch && options.fallback() != v1::FALLBACK_EPOCH) {
    return Error(Reason::kBadRequest, "an epoch needs fallback=\"epoch\"");
  }
  if (const uint64_t epoch = request.epoch.value_or(1); epoch < 1 || epoch > kMaxEpochNumber) {
    return Error(Reason::kBadRequest, "an epoch's number must be from 1 to ", kMaxEpochNumber,
                 ", but is ", epoch);
  }
  if (request.min_version && !options.has_version_key())
    return Error(Reason::kBadRequest, "min_version needs a view with a version_key");
  if (std::isnan(request.min_version.value_or(0)))
    return Error(Reason::kBadRequest, "min_version must not be NaN");
  if (options.has_lease() && !request.accepts_lease) {
    return Error(Reason::kBadRequest,
                 "batches have a lease and must be acknowledged, which needs a client of version "
                 "0.2 or later, or accepts_lease in the request");
  }
  const double beta = request.priority_beta.value_or(0);
  if (!std::isfinite(beta) || beta < 0) {
    return Error(Reason::kBadRequest, "beta must be finite and not negative, but is ", beta);
  }
  if (request.priority_beta && options.fallback() != v1::FALLBACK_PRIORITY) {
    return Error(Reason::kBadRequest, "beta needs a table with fallback=\"priority\"");
  }
  return absl::OkStatus();
}

absl::StatusOr<View*> FindViewFor(const Table::Lock& lock, const SampleRequest& request) {
  RR_RETURN_IF_ERROR(lock.retired());
  RR_ASSIGN_OR_RETURN(View * view, lock->FindView(request.view));
  RR_RETURN_IF_ERROR(InView(view->name(), CheckRequest(view->options(), request)));
  return view;
}

v1::Slices EmptyEpoch(const SampleRequest& request) {
  v1::Slices slices;
  slices.set_epoch(request.epoch.value_or(0));
  slices.set_ends_epoch(true);
  return slices;
}

SampleNeed NeedOf(const SampleRequest& request, bool takes) {
  return {request.at_least.value_or(request.slices), request.fresh, takes, request.epoch};
}

}  // namespace

Attempt<Batch> SampleBatch(Table& table, const SampleRequest& request, const Caller& caller) {
  // It starts over if the view is altered before the batch begins, or runs out while others are let
  // in.
  while (true) {
    std::shared_ptr<const ViewDefinition> definition;
    std::shared_ptr<const BatchPlan> plan;
    int64_t longest = 0;
    {
      const Table::Lock lock(table);
      RR_ASSIGN_OR_RETURN(View * view, FindViewFor(lock, request));
      definition = view->definition();
      plan = view->last_plan();
      longest = std::min(view->sampler().longest(), kMaxRecordsPerCall);
      // Without a schema there are no records.
      if (!definition->schema) {
        RR_ASSIGN_OR_WAIT(std::ignore, view->AdmitSample(NeedOf(request, /*takes=*/true), caller));
        return Batch{.slices = EmptyEpoch(request), .offer = lock->Offer(*view)};
      }
    }
    if (plan == nullptr || !plan->Serves(request)) {
      RR_ASSIGN_OR_RETURN(BatchPlan made, BatchPlan::Create(definition, request));
      plan = std::make_shared<const BatchPlan>(std::move(made));
    }
    BatchShape largest = plan->ShapeOf(request.slices, request.slices * longest, longest);
    // The size of a batch of episodes shows only once they are chosen.
    if (!definition->options.episodes()) RR_RETURN_IF_ERROR(plan->CheckSize(largest));
    largest.rows = std::min(largest.rows, kMaxRecordsPerCall);
    const size_t cost = kCostOfChoosing + plan->CostOfSlice(longest);
    const bool has_steps = request.slices * cost > kShortSampleCost;
    if ((has_steps && caller.must_be_quick) || caller.MustMoveFor(plan->CostOf(largest).work))
      return Waiting::ForThread();

    std::optional<BatchInProgress> batch;
    {
      Table::Lock lock(table);
      Turns::Turn turn;
      if (has_steps) {
        RR_ASSIGN_OR_WAIT(turn, lock.TakeTurn(Turns::Kind::kShared, caller));
      }
      RR_RETURN_IF_ERROR(lock.retired());
      View* view = lock->views.Find(request.view);
      if (view == nullptr || view->definition() != definition) continue;
      view->last_plan() = plan;
      if (view->queue() != nullptr) {
        RR_ASSIGN_OR_RETURN(const bool is_ready,
                            ReadyQueue(lock, *view, request.slices, request.min_version));
        if (!is_ready) continue;
      }
      // All shards begin an epoch together, also those that cannot serve yet.
      if (request.epoch && request.max_fresh) view->EnterEpoch(request.epoch);
      RR_ASSIGN_OR_WAIT(std::ignore, view->AdmitSample(NeedOf(request, /*takes=*/true), caller));
      // Between steps, others may take the rest of an epoch, which moves the columns.
      const auto lent =
          has_steps && view->sampler().epoch() != nullptr ? std::span<char>() : request.lent;
      const absl::StatusOr<bool> filled =
          batch.emplace(request, plan, *lock, *view, lent)
              .Fill(lock, has_steps && view->queue() == nullptr
                              ? static_cast<int64_t>(1 + StepLock::kStepCost / cost)
                              : request.slices);
      lock->views.WakeAdmitted(*view);
      RR_RETURN_IF_ERROR(filled.status());
      if (!*filled) continue;
    }
    RR_ASSIGN_OR_RETURN(Batch built, std::move(*batch).Build());
    return built;
  }
}

Attempt<Done> AwaitSample(Table& table, const SampleRequest& request, const Caller& caller) {
  const Table::Lock lock(table);
  RR_ASSIGN_OR_RETURN(View * view, FindViewFor(lock, request));
  if (request.epoch) view->EnterEpoch(request.epoch);
  return view->AdmitSample(NeedOf(request, /*takes=*/false), caller);
}

}  // namespace replayring
