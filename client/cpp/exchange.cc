#include "client/cpp/exchange.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "client/cpp/leased_parts.h"

namespace replayring::client {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(500);

v1::CanSampleRequest OfferRequest(const v1::SampleRequest& sample, int64_t slices) {
  v1::CanSampleRequest request;
  request.set_table(sample.table());
  request.set_view(sample.view());
  request.set_slices(slices);
  request.set_fresh(sample.fresh());
  return request;
}

FanOut::Call OfferCall(const v1::SampleRequest& sample, const ExchangeOptions& options) {
  v1::CanSampleRequest request = OfferRequest(sample, sample.slices());
  if (options.epoch != 0) request.set_epoch(options.epoch);
  return {"CanSample", Seal(request)};
}

FanOut::Call PartCall(v1::SampleRequest request, const Share& share,
                      const std::shared_ptr<Connection>& connection,
                      const ExchangeOptions& options) {
  request.set_slices(share.slices);
  request.set_max_fresh(share.max_fresh);
  request.set_timeout_seconds(0);
  request.set_spare_padding(true);
  request.clear_at_least();
  // The shard's offer counts stale units too, so it may have fewer than its share.
  if (request.has_min_version()) request.set_at_least(1);
  if (options.epoch != 0) request.set_epoch(options.epoch);
  Rope sealed = Seal(request);
  auto take_late = [request = std::move(request), connection,
                    keep = options.keep_late_part](const Rope& reply) {
    absl::StatusOr<Part> part = Part::Decode(request, reply);
    if (!part.ok()) return;
    if (part->is_leased()) {
      ReleaseLatePart(*connection, {request.table(), request.view()}, *part);
    } else {
      keep(*std::move(part));
    }
  };
  return {
      .method = "Sample", .request = std::move(sealed), .take_late_reply = std::move(take_late)};
}

// Returns what keeps the shard from giving more.
absl::Status Receive(const FanOut::Outcome& outcome, bool is_part, Supply& supply) {
  RR_RETURN_IF_ERROR(outcome.reply.status());
  if (is_part) {
    RR_ASSIGN_OR_RETURN(Part part, Part::Decode(supply.request(), *outcome.reply));
    supply.offers()[outcome.shard] = part.offer;
    supply.Add(std::move(part));
    return Error(Reason::kTimeout, "timed out waiting for a batch");
  }
  v1::CanSampleResponse answer;
  RR_RETURN_IF_ERROR(ParseReply(*outcome.reply, answer).status());
  supply.offers()[outcome.shard] = answer.offer();
  return Error(Reason::kTimeout, "timed out waiting for ",
               answer.can_sample() ? "a batch" : answer.waiting_for());
}

}  // namespace

std::vector<absl::Status> ExchangeWith(Shards& shards, const Plan& plan,
                                       const ExchangeOptions& options, Supply& supply) {
  const Shards::Connections connections = shards.connections();
  std::vector<absl::Status> reasons;
  supply.offers().clear();
  FanOut fan_out(shards.workers(), options.canceller);
  for (size_t shard = 0; shard < connections.size(); ++shard) {
    reasons.push_back(Silence(connections[shard]->address()));
    if (connections[shard]->presence().overdue > 0) continue;
    fan_out.Start(shard, connections[shard],
                  plan.contains(shard)
                      ? PartCall(supply.request(), plan.at(shard), connections[shard], options)
                      : OfferCall(supply.request(), options));
  }
  while (const std::optional<FanOut::Outcome> outcome = fan_out.Next())
    reasons[outcome->shard] = Receive(*outcome, plan.contains(outcome->shard), supply);
  return reasons;
}

bool AwaitOffers(Shards& shards, const Supply& supply, absl::Duration at_most,
                 Canceller* canceller) {
  const Offers& offers = supply.offers();
  if (offers.empty() || !supply.Agrees()) return false;
  // For the shards to make up what is lacking, one must gain at least its share of that.
  const int64_t gain = std::max<int64_t>((supply.Shortfall() - 1) / std::ssize(offers) + 1, 1);
  FanOut fan_out(shards.workers(), canceller);
  for (const auto& [shard, offer] : offers) {
    const auto connection = shards.At(shard);
    // One that has only finished its part of an epoch would answer at once.
    if (!connection.ok() || (offer.has_epoch() && supply.CanBeginEpoch(offer))) continue;
    v1::CanSampleRequest request = OfferRequest(
        supply.request(), std::min(offer.fresh_queued() + gain, supply.request().slices()));
    request.set_timeout_seconds(absl::ToDoubleSeconds(std::min(kPoll, at_most)));
    fan_out.Start(shard, *connection, {"CanSample", Seal(request)});
  }
  if (fan_out.empty()) return false;
  fan_out.Next();
  fan_out.Abort();
  return true;
}

absl::Status ObstacleOf(const Supply& supply, const std::vector<absl::Status>& reasons) {
  if (!supply.Agrees()) {
    return Error(Reason::kTimeout,
                 "timed out waiting for a batch: the shards differ in the options of view ",
                 Quote(supply.request().view()),
                 ", or in their keys; if a change was interrupted, repeating it finishes it");
  }
  // It prefers a shard that is out of room, and names one that is away only if all are.
  const auto reason = std::ranges::min_element(reasons, {}, [](const absl::Status& status) {
    return std::tuple(IsAbsence(status), absl::IsNotFound(status), !IsTransient(status));
  });
  if (ReasonOf(*reason) != Reason::kTimeout) return *reason;
  return Error(Reason::kTimeout, reason->message(), " (on shard ", reason - reasons.begin(),
               "; the others have no batch either",
               std::ranges::any_of(reasons, IsAbsence) ? ", or are away)" : ")");
}

}  // namespace replayring::client
