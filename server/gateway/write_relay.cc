#include "server/gateway/write_relay.h"

#include <future>

#include "client/cpp/agreement.h"
#include "server/gateway/placing.h"

namespace replayring::gateway {
namespace {

struct Route {
  size_t shard = 0;
  // Empty unless the gateway has placed the streams, and so must see to the schema.
  std::string table;
};

absl::StatusOr<Route> ChooseRoute(const RelayedCall& call, Rope& first) {
  if (call.place) {
    RR_RETURN_IF_ERROR(call.CheckPlace(*call.place));
    return Route{call.place->index};
  }
  v1::WriteRequest request;
  RR_RETURN_IF_ERROR(Unseal(first, request).status());
  // A call must begin with `open`. Shard 0 gives the error for one that does not.
  if (!request.has_open()) return Route();
  // This also brings the table to a shard that lacks it.
  RR_RETURN_IF_ERROR(
      client::DescribeTable(call.shards(), request.open().table(), RelayedCall::Soon()).status());
  RR_ASSIGN_OR_RETURN(const size_t shard, PlaceStreams(call, *request.mutable_open()));
  first = Seal(request);
  return Route{shard, request.open().table()};
}

absl::Status CarryRequests(const RelayedCall& call, const Route& route, const Rope& first,
                           WriterSide& writer, client::WriteCall& shard) {
  bool has_schema = route.table.empty();
  for (std::optional<Rope> message = first; message; message = writer.Read()) {
    if (v1::WriteRequest request;
        !has_schema && Unseal(*message, request).ok() && request.has_schema()) {
      RR_RETURN_IF_ERROR(AgreeOnSchema(call, route.shard, route.table, request.schema()).status());
      has_schema = true;
    }
    if (!shard.Send(*message)) return absl::OkStatus();
  }
  shard.StopSending();
  return absl::OkStatus();
}

}  // namespace

absl::Status RelayWrite(const RelayedCall& call, WriterSide& writer) {
  std::optional<Rope> first = writer.Read();
  if (!first) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Route route, ChooseRoute(call, *first));
  RR_ASSIGN_OR_RETURN(const auto connection, call.shards().At(route.shard));
  RR_ASSIGN_OR_RETURN(const auto shard, connection->StartWrite(call.canceller));
  std::future<absl::Status> requests = std::async(std::launch::async, [&] {
    absl::Status status = CarryRequests(call, route, *first, writer, *shard);
    if (!status.ok()) call.canceller.Cancel();
    return status;
  });
  while (const std::optional<Rope> response = shard->Receive()) {
    if (!route.table.empty()) call.session.ExpireOffers(route.table);
    if (!writer.Write(*response)) call.canceller.Cancel();
  }
  writer.StopReading();
  absl::Status status = requests.get();
  status.Update(shard->Finish());
  call.FollowGrowth(status);
  HelpReconnect(*connection, status);
  return status;
}

}  // namespace replayring::gateway
