// Unary calls without a shard header, which are served as by one daemon with the whole table. The
// C++ client has the rules for shards, so these only turn its results back into messages.
#pragma once

#include "server/gateway/relayed_call.h"
#include "server/service/handlers.h"

namespace replayring::gateway {

absl::StatusOr<Rope> ServeWhole(const RelayedCall& call);

// UNAVAILABLE if any shards are `away`, for a reply that has no way to say that it lacks their
// part.
absl::Status RefusePartial(const std::vector<size_t>& away, absl::string_view consequence);

// When a call with `timeout_seconds` stops waiting.
template <typename Request>
absl::StatusOr<absl::Time> DeadlineOf(const Request& request) {
  RR_ASSIGN_OR_RETURN(const std::optional<double> seconds, TimeoutOf(request));
  return seconds ? absl::Now() + absl::Seconds(*seconds) : absl::InfiniteFuture();
}

// Each takes a request and its `data`. They are in definitions.cc, records.cc and batches.cc.
using Served = absl::StatusOr<Rope>;
Served Serve(const RelayedCall& call, const v1::CreateTableRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::DescribeTableRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::ListTablesRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::CreateViewRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::AlterRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::StatsRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::DescribeShardRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::LocateRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::ProposeSchemaRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::InsertRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::ReadRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::ListEpisodesRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::UpdateRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::UpdatePrioritiesRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::SampleRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::CanSampleRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::AcknowledgeRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::RenewRequest& request, const Rope& data);
Served Serve(const RelayedCall& call, const v1::ReleaseRequest& request, const Rope& data);

}  // namespace replayring::gateway
