// The calls that sample, and those that take a batch's receipt.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "client/cpp/agreement.h"
#include "client/cpp/table_info.h"
#include "common/wire/codec.h"
#include "server/gateway/whole_table.h"

namespace replayring::gateway {
namespace {

// On a batch that some shards had no part in, because they were away.
constexpr char kMissingShardsTrailer[] = "replayring-missing-shards";

// Also gives the request the defaults that a Gatherer does not know.
absl::StatusOr<std::shared_ptr<client::Gatherer>> GathererFor(const RelayedCall& call,
                                                              v1::SampleRequest& request) {
  if (request.view().empty()) request.set_view(client::kDefaultView);
  if (!request.has_fresh()) request.set_fresh(true);
  if (auto known = call.session.FindGatherer(request.table(), request.view())) return known;
  RR_ASSIGN_OR_RETURN(
      const v1::TableInfo info,
      client::DescribeView(call.shards(), request.table(), request.view(), RelayedCall::Soon()));
  return call.session.GathererOf(request.table(), request.view(),
                                 *client::FindOptions(info, request.view()));
}

void PackSlices(const client::Batch& batch, v1::Slices& slices, Rope& data) {
  v1::Slices::Packed& packed = *slices.mutable_packed();
  const int64_t count = std::ssize(batch.slices);
  EncodeTensor(batch.FirstHandles(), *packed.mutable_firsts(), data);
  EncodeTensor(Tensor::Of<int64_t>({slices.lengths().data(), batch.slices.size()}, {count}),
               *packed.mutable_lengths(), data);
  if (batch.weighted)
    EncodeTensor(Tensor::Of<float>({slices.weights().data(), batch.slices.size()}, {count}),
                 *packed.mutable_weights(), data);
  slices.clear_streams();
  slices.clear_starts();
  slices.clear_lengths();
  slices.clear_weights();
}

Rope EncodeBatch(const client::Batch& batch, bool packs_slices) {
  v1::SampleResponse response;
  Rope data;
  EncodeTensorDict(batch.slices.empty() ? TensorDict({0}) : batch.data, *response.mutable_batch(),
                   data);
  v1::Slices& slices = *response.mutable_slices();
  absl::flat_hash_map<uint64_t, uint32_t> listed;
  for (const client::Batch::Slice& slice : batch.slices) {
    const auto [entry, is_new] = listed.try_emplace(slice.stream_id, listed.size());
    if (is_new) {
      slices.add_stream_names(slice.stream);
      slices.add_stream_ids(slice.stream_id);
    }
    slices.add_streams(entry->second);
    slices.add_starts(slice.start);
    slices.add_lengths(slice.length);
    if (batch.weighted) slices.add_weights(slice.weight);
    if (!batch.receipt.empty()) slices.add_deliveries(slice.deliveries);
  }
  slices.set_fresh_count(std::ranges::count(batch.slices, true, &client::Batch::Slice::fresh));
  slices.set_epoch(batch.epoch.value_or(0));
  slices.set_ends_epoch(batch.ends_epoch);
  slices.set_receipt(batch.receipt);
  slices.set_lease_seconds(absl::ToDoubleSeconds(batch.lease));
  if (packs_slices) PackSlices(batch, slices, data);
  return Seal(response, data);
}

}  // namespace

Served Serve(const RelayedCall& call, const v1::SampleRequest& request, const Rope& /*data*/) {
  RR_ASSIGN_OR_RETURN(const absl::Time deadline, DeadlineOf(request));
  v1::SampleRequest wanted = request;
  wanted.clear_timeout_seconds();
  wanted.clear_packed_slices();
  wanted.clear_shared_buffer();
  RR_ASSIGN_OR_RETURN(const auto gatherer, GathererFor(call, wanted));
  while (true) {
    // Not all of a Gatherer's waits notice that the caller has gone.
    const client::CallOptions options{std::min(deadline, RelayedCall::Soon()), 0, &call.canceller};
    const absl::StatusOr<client::Batch> batch =
        gatherer->Sample(call.shards(), call.session.leases(), wanted, options, nullptr);
    if (ReasonOf(batch.status()) == Reason::kTimeout && absl::Now() < deadline) continue;
    RR_RETURN_IF_ERROR(batch.status());
    const client::ViewName view{wanted.table(), wanted.view()};
    // From here on the caller renews the leases, or they run out.
    if (!batch->receipt.empty()) {
      call.canceller.cancelled()
          ? call.session.leases().Discard(view, batch->receipt, /*unseen=*/true)
          : call.session.leases().Forget(view, batch->receipt);
    }
    if (!batch->missing_shards.empty())
      call.context.AddTrailingMetadata(kMissingShardsTrailer,
                                       absl::StrJoin(batch->missing_shards, ","));
    return EncodeBatch(*batch, request.packed_slices());
  }
}

Served Serve(const RelayedCall& call, const v1::CanSampleRequest& request, const Rope& /*data*/) {
  constexpr char kLack[] = "the shards to have a batch between them";
  RR_ASSIGN_OR_RETURN(const absl::Time deadline, DeadlineOf(request));
  v1::SampleRequest wanted;
  wanted.set_table(request.table());
  wanted.set_view(request.view());
  wanted.set_slices(request.slices());
  if (request.has_fresh()) wanted.set_fresh(request.fresh());
  if (request.has_epoch()) wanted.set_epoch(request.epoch());
  RR_ASSIGN_OR_RETURN(const auto gatherer, GathererFor(call, wanted));
  for (client::Backoff backoff; !call.canceller.cancelled();
       absl::SleepFor(std::min(backoff.Next(), deadline - absl::Now()))) {
    RR_ASSIGN_OR_RETURN(
        const bool can_sample,
        gatherer->CanSample(call.shards(), call.session.leases(), wanted, RelayedCall::Soon()));
    if (can_sample || !request.has_timeout_seconds()) {
      v1::CanSampleResponse response;
      response.set_can_sample(can_sample);
      response.set_waiting_for(can_sample ? "" : kLack);
      return Seal(response);
    }
    if (absl::Now() >= deadline) return Error(Reason::kTimeout, kLack);
  }
  return absl::CancelledError();
}

// An empty receipt names no shard, so in these three calls shard 0 gives the error for it.

Served Serve(const RelayedCall& call, const v1::AcknowledgeRequest& request, const Rope& data) {
  if (request.receipt().empty()) return call.Forward(0);
  RR_ASSIGN_OR_RETURN(const bool finished,
                      client::SendAcknowledge(call.session, request, data, RelayedCall::Soon()));
  v1::AcknowledgeResponse response;
  response.set_finished(finished);
  return Seal(response);
}

Served Serve(const RelayedCall& call, const v1::RenewRequest& request, const Rope& /*data*/) {
  if (request.receipt().empty()) return call.Forward(0);
  RR_ASSIGN_OR_RETURN(const v1::RenewResponse response,
                      client::SendRenew(call.session, request, RelayedCall::Soon()));
  return Seal(response);
}

Served Serve(const RelayedCall& call, const v1::ReleaseRequest& request, const Rope& /*data*/) {
  if (request.receipt().empty()) return call.Forward(0);
  RR_RETURN_IF_ERROR(client::SendRelease(call.session, request, RelayedCall::Soon()));
  return Rope();
}

}  // namespace replayring::gateway
