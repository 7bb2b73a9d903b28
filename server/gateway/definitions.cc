// The calls that describe and define tables.

#include <algorithm>
#include <map>

#include "client/cpp/agreement.h"
#include "client/cpp/listing.h"
#include "client/cpp/view.h"
#include "server/gateway/whole_table.h"

namespace replayring::gateway {
namespace {

using client::Need;

template <typename Response>
Served WithInfo(absl::StatusOr<v1::TableInfo> info) {
  Response response;
  RR_ASSIGN_OR_RETURN(*response.mutable_info(), std::move(info));
  return Seal(response);
}

template <typename Response, typename Request, typename Change>
Served Redefine(const RelayedCall& call, const Request& request, Change change) {
  if (request.check_only()) {
    RR_ASSIGN_OR_RETURN(
        const auto checks,
        call.shards().Gather<Response>(call.method, request, Need::kAll, RelayedCall::Soon()));
    return Seal(checks.begin()->second);
  }
  // Building an index over many records may take long, but a shard that is away gets the usual
  // time.
  RR_RETURN_IF_ERROR(call.shards().AwaitAll({RelayedCall::Soon(), 0, &call.canceller}));
  Served reply =
      WithInfo<Response>(change(call.shards(), request, absl::Now() + call.session.timeout()));
  call.session.ExpireOffers(request.table());
  return reply;
}

}  // namespace

Served Serve(const RelayedCall& call, const v1::CreateTableRequest& request, const Rope& /*data*/) {
  return WithInfo<v1::CreateTableResponse>(
      client::CreateTable(call.shards(), request, RelayedCall::Soon()));
}

Served Serve(const RelayedCall& call, const v1::CreateViewRequest& request, const Rope& /*data*/) {
  return Redefine<v1::CreateViewResponse>(call, request, client::CreateView);
}

Served Serve(const RelayedCall& call, const v1::AlterRequest& request, const Rope& /*data*/) {
  return Redefine<v1::AlterResponse>(call, request, client::AlterTable);
}

Served Serve(const RelayedCall& call, const v1::DescribeTableRequest& request,
             const Rope& /*data*/) {
  v1::DescribeTableResponse response;
  RR_ASSIGN_OR_RETURN(*response.mutable_info(),
                      client::DescribeTable(call.shards(), request.table(), RelayedCall::Soon()));
  // The shards also compare the table with `expected`, in either of these calls.
  if (request.list_streams()) {
    RR_ASSIGN_OR_RETURN(const auto streams,
                        client::FetchStreams(call.shards(), request, RelayedCall::Soon()));
    response.mutable_streams()->Add(streams.begin(), streams.end());
  } else if (request.has_expected()) {
    RR_RETURN_IF_ERROR(call.shards()
                           .Gather<v1::DescribeTableResponse>(call.method, request, Need::kOne,
                                                              RelayedCall::Soon())
                           .status());
  }
  return Seal(response);
}

Served Serve(const RelayedCall& call, const v1::ListTablesRequest& /*request*/,
             const Rope& /*data*/) {
  RR_ASSIGN_OR_RETURN(const auto names,
                      client::FetchTableNames(call.shards(), RelayedCall::Soon()));
  v1::ListTablesResponse response;
  response.mutable_tables()->Add(names.begin(), names.end());
  return Seal(response);
}

Served Serve(const RelayedCall& call, const v1::StatsRequest& /*request*/, const Rope& /*data*/) {
  RR_ASSIGN_OR_RETURN(
      const client::Replies replies,
      call.shards().Ask(call.method, call.request, Need::kOne, {RelayedCall::Soon()}));
  RR_RETURN_IF_ERROR(RefusePartial(
      replies.away, "the sums would be too low; `replayring stats` shows the other shards"));
  RR_ASSIGN_OR_RETURN(const auto shards, replies.Parse<v1::StatsResponse>());
  v1::StatsResponse sum;
  std::map<std::string, v1::TableStats> tables;
  for (const auto& [shard, own] : shards) {
    for (const v1::TableStats& table : own.tables()) client::AddStats(table, tables[table.name()]);
    sum.set_memory_used(sum.memory_used() + own.memory_used());
    sum.set_memory_limit(sum.memory_limit() + own.memory_limit());
    if (own.has_durability_lag_seconds())
      sum.set_durability_lag_seconds(
          std::max(sum.durability_lag_seconds(), own.durability_lag_seconds()));
  }
  for (auto& [name, table] : tables) *sum.add_tables() = std::move(table);
  return Seal(sum);
}

Served Serve(const RelayedCall& call, const v1::DescribeShardRequest& /*request*/,
             const Rope& /*data*/) {
  RR_ASSIGN_OR_RETURN(const auto shards, call.shards().Refresh(RelayedCall::Soon()));
  v1::DescribeShardResponse whole;
  whole.set_gateway(true);
  whole.set_ready(
      std::ranges::any_of(shards, [](const auto& entry) { return entry.second.ready(); }));
  whole.set_draining(
      std::ranges::all_of(shards, [](const auto& entry) { return entry.second.draining(); }));
  return Seal(whole);
}

}  // namespace replayring::gateway
